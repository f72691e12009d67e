package main

import (
	"context"
	"log"

	"github.com/IBM/sarama"
)

type saramaClient struct{}

func (saramaClient) produce(brokers []string, topic string, options map[string]string, input <-chan record) error {
	config := sarama.NewConfig()
	config.Producer.RequiredAcks = map[string]sarama.RequiredAcks{
		"0": sarama.NoResponse, "1": sarama.WaitForLocal, "all": sarama.WaitForAll,
	}[options["acks"]]
	// Its default of three retries, 100 ms apart, is shorter than an election of a controller.
	config.Producer.Retry.Max = 100
	if err := config.Producer.Compression.UnmarshalText([]byte(options["compression.type"])); err != nil {
		return err
	}
	producer, err := sarama.NewAsyncProducer(brokers, config)
	if err != nil {
		return err
	}
	go func() {
		headers := []sarama.RecordHeader{{Key: []byte(headerKey), Value: []byte(headerValue)}}
		for r := range input {
			next := &sarama.ProducerMessage{Topic: topic, Key: sarama.ByteEncoder(r.key), Headers: headers}
			if r.value != nil {
				next.Value = sarama.ByteEncoder(r.value)
			}
			producer.Input() <- next
		}
		producer.AsyncClose()
	}()
	if failure, failed := <-producer.Errors(); failed {
		return failure
	}
	return nil
}

func (handler saramaClient) consume(ctx context.Context, brokers []string, topic string, options map[string]string) error {
	group := options["group.id"]
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	consumer, err := sarama.NewConsumerGroup(brokers, group, config)
	if err != nil {
		return err
	}
	// Consume returns at each rebalance, and when its coordinator is lost.
	for ctx.Err() == nil {
		if err := consumer.Consume(ctx, []string{topic}, handler); err != nil {
			log.Print(err)
		}
	}
	return consumer.Close()
}

func (saramaClient) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (saramaClient) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (saramaClient) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		var headers []string
		for _, header := range message.Headers {
			headers = append(headers, string(header.Key)+"="+string(header.Value))
		}
		printRecord(message.Key, message.Value, headers)
		session.MarkMessage(message, "")
	}
	return nil
}
