package main

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
)

type kafkaGo struct{}

func (kafkaGo) produce(brokers []string, topic string, options map[string]string, input <-chan record) error {
	writer := &kafka.Writer{
		Addr:         kafka.TCP(brokers...),
		Topic:        topic,
		Balancer:     &kafka.Hash{},
		BatchTimeout: 5 * time.Millisecond,
		MaxAttempts:  20, // outlasts two metadata refreshes; see docs/learn/kafka-go.md
	}
	acks := strings.Replace(options["acks"], "all", "-1", 1)
	err := errors.Join(
		writer.RequiredAcks.UnmarshalText([]byte(acks)),
		writer.Compression.UnmarshalText([]byte(options["compression.type"])),
	)
	if err != nil {
		return err
	}
	for first := range input {
		batch := []kafka.Message{message(first)}
		for len(input) > 0 {
			batch = append(batch, message(<-input))
		}
		if err := writer.WriteMessages(context.Background(), batch...); err != nil {
			return err
		}
	}
	return writer.Close()
}

func message(r record) kafka.Message {
	header := kafka.Header{Key: headerKey, Value: []byte(headerValue)}
	return kafka.Message{Key: r.key, Value: r.value, Headers: []kafka.Header{header}}
}

func (kafkaGo) consume(ctx context.Context, brokers []string, topic string, options map[string]string) error {
	group := options["group.id"]
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:        brokers,
		Topic:          topic,
		GroupID:        group,
		CommitInterval: time.Second,
		// Close waits for the fetch in progress, which may otherwise take 10 s.
		MaxWait: 250 * time.Millisecond,
	})
	for {
		m, err := reader.ReadMessage(ctx)
		if ctx.Err() != nil {
			return reader.Close()
		} else if err != nil {
			return err
		}
		var headers []string
		for _, header := range m.Headers {
			headers = append(headers, header.Key+"="+string(header.Value))
		}
		printRecord(m.Key, m.Value, headers)
	}
}
