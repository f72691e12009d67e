// The driver puts the Go clients behind the command line that clients.py describes.
package main

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"
)

const headerKey, headerValue = "origin", "interop"

type record struct{ key, value []byte }

type client interface {
	produce(brokers []string, topic string, options map[string]string, input <-chan record) error
	consume(ctx context.Context, brokers []string, topic string, options map[string]string) error
}

func main() {
	if len(os.Args) < 5 {
		log.Fatal("usage: driver kafka-go|franz-go|sarama produce|consume BOOTSTRAP TOPIC [NAME=VALUE]...")
	}
	chosen := map[string]client{"kafka-go": kafkaGo{}, "franz-go": franzGo{}, "sarama": saramaClient{}}[os.Args[1]]
	brokers, topic := strings.Split(os.Args[3], ","), os.Args[4]
	options := map[string]string{}
	for _, pair := range os.Args[5:] {
		name, value, _ := strings.Cut(pair, "=")
		options[name] = value
	}

	var err error
	if os.Args[2] == "produce" {
		err = chosen.produce(brokers, topic, options, readRecords())
	} else {
		ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
		defer stop()
		if options["group.protocol"] == "consumer" {
			// This is how franz-go is told to use the newer group protocol.
			ctx = context.WithValue(ctx, "opt_in_kafka_next_gen_balancer_beta", true)
		}
		err = chosen.consume(ctx, brokers, topic, options)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func readRecords() <-chan record {
	records := make(chan record, 1000)
	go func() {
		defer close(records)
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			key, value, _ := strings.Cut(lines.Text(), "\t")
			next := record{key: []byte(key)}
			if value != "" {
				next.value = []byte(value)
			}
			records <- next
		}
	}()
	return records
}

func printRecord(key, value []byte, headers []string) {
	if value == nil {
		value = []byte("NULL")
	}
	fmt.Printf("%s\t%s\t%s\n", key, value, strings.Join(headers, ","))
}
