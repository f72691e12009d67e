package main

import (
	"context"
	"log"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

type franzGo struct{}

func (franzGo) produce(brokers []string, topic string, options map[string]string, input <-chan record) error {
	codecs := map[string]kgo.CompressionCodec{
		"none":   kgo.NoCompression(),
		"gzip":   kgo.GzipCompression(),
		"snappy": kgo.SnappyCompression(),
		"lz4":    kgo.Lz4Compression(),
		"zstd":   kgo.ZstdCompression(),
	}
	opts := []kgo.Opt{
		kgo.SeedBrokers(brokers...),
		kgo.DefaultProduceTopic(topic),
		kgo.ProducerBatchCompression(codecs[options["compression.type"]]),
	}
	if acks, ok := map[string]kgo.Acks{"0": kgo.NoAck(), "1": kgo.LeaderAck()}[options["acks"]]; ok {
		opts = append(opts, kgo.RequiredAcks(acks), kgo.DisableIdempotentWrite())
	}
	transactionalID, transactional := options["transactional.id"]
	if transactional {
		opts = append(opts, kgo.TransactionalID(transactionalID))
	}
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer client.Close()
	if transactional {
		return client.BeginTransaction()
	}

	headers := []kgo.RecordHeader{{Key: headerKey, Value: []byte(headerValue)}}
	for r := range input {
		next := &kgo.Record{Key: r.key, Value: r.value, Headers: headers}
		client.Produce(context.Background(), next, func(_ *kgo.Record, err error) {
			if err != nil {
				log.Fatal(err)
			}
		})
	}
	return client.Flush(context.Background())
}

func (franzGo) consume(ctx context.Context, brokers []string, topic string, options map[string]string) error {
	opts := []kgo.Opt{
		kgo.SeedBrokers(brokers...),
		kgo.ConsumeTopics(topic),
		kgo.ConsumerGroup(options["group.id"]),
		kgo.WithContext(context.WithoutCancel(ctx)),
	}
	if strings.HasPrefix(topic, "^") {
		// By default it may take 5 s to learn the name of a topic that it is assigned.
		opts = append(opts, kgo.ConsumeRegex(), kgo.MetadataMinAge(100*time.Millisecond))
	}
	if instance, ok := options["group.instance.id"]; ok {
		opts = append(opts, kgo.InstanceID(instance))
	}
	if options["group.remote.assignor"] == "range" {
		opts = append(opts, kgo.Balancers(kgo.RangeBalancer()))
	}
	client, err := kgo.NewClient(opts...)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		fetches.EachRecord(func(r *kgo.Record) {
			var headers []string
			for _, header := range r.Headers {
				headers = append(headers, header.Key+"="+string(header.Value))
			}
			printRecord(r.Key, r.Value, headers)
		})
		if ctx.Err() != nil {
			return client.CommitUncommittedOffsets(context.Background())
		} else if err := fetches.Err(); err != nil {
			return err
		}
	}
}
