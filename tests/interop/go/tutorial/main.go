// Writes one message with the given acks, and prints what the Writer returned.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
)

func main() {
	brokers := flag.String("brokers", "127.0.0.1:9092,127.0.0.1:9093,127.0.0.1:9094", "addresses")
	acks := kafka.RequireAll
	flag.TextVar(&acks, "acks", acks, "none, one or all")
	create := flag.Bool("create", true, "create the topic first")
	flag.Parse()
	ctx, cluster := context.Background(), kafka.TCP(strings.Split(*brokers, ",")...)

	if *create {
		createTopic(ctx, &kafka.Client{Addr: cluster})
	}

	writer := &kafka.Writer{
		Addr:         cluster,
		Topic:        "orders",
		RequiredAcks: acks,
		BatchTimeout: time.Millisecond, // the default waits 1 s for more messages
		MaxAttempts:  3,                // the default of 10 keeps trying for 7 s
	}
	defer writer.Close()
	err := writer.WriteMessages(ctx, kafka.Message{Value: []byte("acks=" + acks.String())})

	var each kafka.WriteErrors
	if errors.As(err, &each) && errors.Is(each[0], kafka.NotEnoughReplicas) {
		fmt.Println("refused: not enough replicas")
	} else {
		fmt.Println("WriteMessages returned", err)
	}
}

func createTopic(ctx context.Context, admin *kafka.Client) {
	created, err := admin.CreateTopics(ctx, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{{
		Topic:             "orders",
		NumPartitions:     1,
		ReplicationFactor: 3,
		ConfigEntries:     []kafka.ConfigEntry{{ConfigName: "min.insync.replicas", ConfigValue: "2"}},
	}}})
	if err == nil {
		err = created.Errors["orders"]
	}
	if err != nil && !errors.Is(err, kafka.TopicAlreadyExists) {
		log.Fatal(err)
	}
}
