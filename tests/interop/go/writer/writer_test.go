package writer

import (
	"errors"
	"maps"
	"testing"
	"time"

	"github.com/segmentio/kafka-go"
)

func TestOneBrokerReceivesTheAcksThatTheWriterAskedFor(t *testing.T) {
	must(t, createTopic(t, 1, 1))
	want := map[kafka.RequiredAcks]int{kafka.RequireNone: 0, kafka.RequireOne: 0, kafka.RequireAll: 0}
	arrives := func(writer *kafka.Writer, as kafka.RequiredAcks) {
		must(t, writer.WriteMessages(t.Context(), messages(1)...))
		want[as]++
		waitFor(t, "a request with acks="+as.String(), func() bool { return maps.Equal(received(t), want) })
	}
	for _, acks := range []kafka.RequiredAcks{kafka.RequireNone, kafka.RequireOne, kafka.RequireAll} {
		arrives(newWriter(t, acks), acks)
	}

	// NewWriter takes 0 for "unset", and so cannot ask for RequireNone.
	old := kafka.NewWriter(kafka.WriterConfig{Brokers: brokers(), Topic: topic, RequiredAcks: 0, BatchSize: 1})
	defer old.Close()
	arrives(old, kafka.RequireAll)
	if end := committed(t); end != 4 {
		t.Errorf("want 4 messages, got %d", end)
	}
}

func TestOneBrokerAcceptsRequireAllUntilTheMinimumIsTwo(t *testing.T) {
	must(t, createTopic(t, 1, 1))
	must(t, newWriter(t, kafka.RequireAll).WriteMessages(t.Context(), messages(3)...))

	deleteTopic(t)
	must(t, createTopic(t, 1, 2))
	writer := newWriter(t, kafka.RequireAll)
	writer.MaxAttempts = 2
	wantNotEnoughReplicas(t, writer.WriteMessages(t.Context(), messages(3)...), 3)

	must(t, newWriter(t, kafka.RequireOne).WriteMessages(t.Context(), messages(1)...))
	if end := committed(t); end != 1 {
		t.Errorf("want only the RequireOne message in the new topic, got %d", end)
	}
}

func TestOneBrokerRefusesThreeReplicas(t *testing.T) {
	if err := createTopic(t, 3, 2); !errors.Is(err, kafka.InvalidReplicationFactor) {
		t.Errorf("Client: want InvalidReplicationFactor, got %v", err)
	}
	// Conn speaks older versions than Client.
	conn, err := kafka.Dial("tcp", brokers()[0])
	must(t, err)
	defer conn.Close()
	config := kafka.TopicConfig{Topic: topic, NumPartitions: 1, ReplicationFactor: 3}
	if err := conn.CreateTopics(config); !errors.Is(err, kafka.InvalidReplicationFactor) {
		t.Errorf("Conn: want InvalidReplicationFactor, got %v", err)
	}
	config.ReplicationFactor = 1
	must(t, conn.CreateTopics(config))
	must(t, conn.DeleteTopics(topic))
}

func TestOneBrokerTellsAnAsyncWriterOnlyThroughCompletion(t *testing.T) {
	must(t, createTopic(t, 1, 2))
	completed := make(chan error, 1)
	writer := newWriter(t, kafka.RequireAll)
	writer.Async, writer.MaxAttempts = true, 2
	writer.Completion = func(_ []kafka.Message, err error) { completed <- err }

	must(t, writer.WriteMessages(t.Context(), messages(1)...))
	if err := <-completed; !errors.Is(err, kafka.NotEnoughReplicas) {
		t.Errorf("want NotEnoughReplicas, got %v", err)
	}
}

func TestThreeBrokersHideALeadersRestart(t *testing.T) {
	must(t, createTopic(t, 3, 2))
	writer := newWriter(t, kafka.RequireAll)
	// The default of 10 can run out before the Transport asks who leads; see docs/learn/kafka-go.md.
	writer.MaxAttempts = 20
	written := int64(0)
	write := func() {
		must(t, writer.WriteMessages(t.Context(), messages(1)...))
		written++
	}
	write()
	for _, ending := range []string{"stop", "kill"} {
		leader := waitForISR(t, 3).Leader.ID
		restarted := make(chan error, 1)
		go func() { restarted <- errors.Join(control(ending, leader), control("start", leader)) }()
		for len(restarted) == 0 {
			write()
			time.Sleep(time.Millisecond)
		}
		must(t, <-restarted)
		write()
	}
	// The Writer is not idempotent, so a retry may have stored a message twice.
	if end := committed(t); end < written {
		t.Errorf("%d messages were acknowledged, but %d are there", written, end)
	}
}

func TestThreeBrokersTolerateOneDownButNotTwo(t *testing.T) {
	must(t, createTopic(t, 3, 2))
	followers := waitForISR(t, 3).Replicas[1:]
	// With one attempt, a failure could not hide behind a retry.
	writer := newWriter(t, kafka.RequireAll)
	writer.MaxAttempts = 1
	must(t, writer.WriteMessages(t.Context(), messages(1)...))

	must(t, control("kill", followers[0].ID))
	must(t, writer.WriteMessages(t.Context(), messages(2)...))

	must(t, control("kill", followers[1].ID))
	waitForISR(t, 1)
	wantNotEnoughReplicas(t, writer.WriteMessages(t.Context(), messages(4)...), 4)

	must(t, control("start", followers[1].ID))
	waitForISR(t, 2)
	must(t, writer.WriteMessages(t.Context(), messages(8)...))
	if end := committed(t); end != 1+2+8 {
		t.Errorf("want the 11 accepted messages, got %d", end)
	}
}
