// Does with a Go client's defaults what profiles/paced.py does with librdkafka's.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sys/unix"
)

// A sender starts one write, and calls done with its outcome.
type sender func(value []byte, done func(error))

func main() {
	if len(os.Args) != 5 {
		log.Fatal("usage: paced kafka-go|franz-go BOOTSTRAP TOPIC RATE")
	}
	connect := map[string]func([]string, string) sender{"kafka-go": kafkaGo, "franz-go": franzGo}[os.Args[1]]
	rate, err := strconv.Atoi(os.Args[4])
	if err != nil {
		log.Fatal(err)
	}
	send, due := connect(strings.Split(os.Args[2], ","), os.Args[3]), time.Now()
	for number := 0; ; number++ {
		time.Sleep(time.Until(due))
		sent := monotonic()
		send(make([]byte, 1024), func(err error) {
			if err == nil {
				fmt.Println(number, sent, monotonic())
			} else {
				fmt.Println(number, sent, monotonic(), err)
			}
		})
		due = due.Add(time.Second / time.Duration(rate))
	}
}

func kafkaGo(brokers []string, topic string) sender {
	// A literal's default is no acks, with which nothing tells whether a write has failed.
	writer := &kafka.Writer{Addr: kafka.TCP(brokers...), Topic: topic, RequiredAcks: kafka.RequireAll}
	return func(value []byte, done func(error)) {
		go func() { done(writer.WriteMessages(context.Background(), kafka.Message{Value: value})) }()
	}
}

func franzGo(brokers []string, topic string) sender {
	client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.DefaultProduceTopic(topic))
	if err != nil {
		log.Fatal(err)
	}
	return func(value []byte, done func(error)) {
		client.Produce(context.Background(), &kgo.Record{Value: value}, func(_ *kgo.Record, err error) { done(err) })
	}
}

// Go's own monotonic readings count from the start of the process.
func monotonic() int64 {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &now); err != nil {
		log.Fatal(err)
	}
	return now.Nano()
}
