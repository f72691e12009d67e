// Package writer holds what a user of kafka-go's Writer may expect. test_kafka_go.py starts a
// cluster for each test, and names it in the environment.
package writer

import (
	"bufio"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
)

const topic = "orders"

func brokers() []string { return strings.Split(os.Getenv("BOOTSTRAP"), ",") }

// A Transport caches metadata for seconds, so each user of a changed cluster gets its own.
func admin() *kafka.Client {
	return &kafka.Client{Addr: kafka.TCP(brokers()...), Transport: &kafka.Transport{}}
}

func newWriter(t *testing.T, acks kafka.RequiredAcks) *kafka.Writer {
	writer := &kafka.Writer{
		Addr:         kafka.TCP(brokers()...),
		Topic:        topic,
		RequiredAcks: acks,
		BatchTimeout: time.Millisecond,
		Transport:    &kafka.Transport{},
	}
	t.Cleanup(func() { writer.Close() })
	return writer
}

func messages(count int) []kafka.Message {
	batch := make([]kafka.Message, count)
	for i := range batch {
		batch[i].Value = []byte(strconv.Itoa(i))
	}
	return batch
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func createTopic(t *testing.T, replicas, minISR int) error {
	reply, err := admin().CreateTopics(t.Context(), &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{{
		Topic:             topic,
		NumPartitions:     1,
		ReplicationFactor: replicas,
		ConfigEntries: []kafka.ConfigEntry{
			{ConfigName: "min.insync.replicas", ConfigValue: strconv.Itoa(minISR)},
		},
	}}})
	must(t, err)
	if reply.Errors[topic] == nil {
		waitForISR(t, replicas)
	}
	return reply.Errors[topic]
}

func deleteTopic(t *testing.T) {
	reply, err := admin().DeleteTopics(t.Context(), &kafka.DeleteTopicsRequest{Topics: []string{topic}})
	must(t, err)
	must(t, reply.Errors[topic])
}

func waitFor(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for ", what)
		}
	}
}

// Waits until every live broker reports an ISR of this size.
func waitForISR(t *testing.T, size int) (partition kafka.Partition) {
	t.Helper()
	waitFor(t, fmt.Sprint("an ISR of ", size), func() bool {
		for _, address := range brokers() {
			conn, err := kafka.Dial("tcp", address)
			if err != nil {
				continue
			}
			found, err := conn.ReadPartitions()
			conn.Close()
			if err != nil || len(found) != 1 || len(found[0].Isr) != size {
				return false
			}
			partition = found[0]
		}
		return true
	})
	return partition
}

// The offset after the last committed message.
func committed(t *testing.T) int64 {
	request := &kafka.ListOffsetsRequest{Topics: map[string][]kafka.OffsetRequest{topic: {kafka.LastOffsetOf(0)}}}
	reply, err := admin().ListOffsets(t.Context(), request)
	must(t, err)
	must(t, reply.Topics[topic][0].Error)
	return reply.Topics[topic][0].LastOffset
}

// Runs `acklog cluster kill`, `stop` or `start`.
func control(action string, broker int) error {
	command := exec.Command(os.Getenv("ACKLOG"), "cluster", action, strconv.Itoa(broker), "--dir", os.Getenv("CLUSTER_DIR"))
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %d: %w: %s", action, broker, err, output)
	}
	return nil
}

// How many Produce requests broker 1 has received, by their acks field.
func received(t *testing.T) map[kafka.RequiredAcks]int {
	reply, err := http.Get("http://" + os.Getenv("METRICS") + "/metrics")
	must(t, err)
	defer reply.Body.Close()
	counts := map[kafka.RequiredAcks]int{}
	for lines := bufio.NewScanner(reply.Body); lines.Scan(); {
		var acks, count int
		if _, err := fmt.Sscanf(lines.Text(), `acklog_produce_requests_total{acks="%d"} %d`, &acks, &count); err == nil {
			counts[kafka.RequiredAcks(acks)] = count
		}
	}
	return counts
}

func wantNotEnoughReplicas(t *testing.T, err error, count int) {
	t.Helper()
	var each kafka.WriteErrors
	if !errors.As(err, &each) || len(each) != count {
		t.Fatalf("want WriteErrors for %d messages, got %v", count, err)
	}
	for i, err := range each {
		if !errors.Is(err, kafka.NotEnoughReplicas) {
			t.Errorf("message %d: want NotEnoughReplicas, got %v", i, err)
		}
	}
}
