// Transfer is the loop that test_transactions.py describes, with franz-go.
package main

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	for {
		fmt.Println("restart", run(context.Background(), os.Args[1], os.Args[2]))
	}
}

func run(ctx context.Context, bootstrap, id string) error {
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(strings.Split(bootstrap, ",")...),
		kgo.TransactionalID(id),
		kgo.ConsumerGroup("bank"),
		kgo.ConsumeTopics("orders"),
		kgo.DefaultProduceTopic("ledger"),
		// By default it looks for a new leader only every 5 s.
		kgo.MetadataMinAge(100*time.Millisecond),
	)
	if err != nil {
		return err
	}
	defer session.Close()
	for count := 0; ; count++ {
		orders := session.PollRecords(ctx, 5).Records()
		if len(orders) == 0 {
			continue
		}
		var entries []*kgo.Record
		for _, order := range orders {
			amount := string(order.Value)
			entries = append(entries, kgo.KeyStringRecord("from-"+amount, "-"+amount))
			entries = append(entries, kgo.KeyStringRecord("to-"+amount, amount))
		}
		if err := session.Begin(); err != nil {
			return err
		}
		// After an abort the session reads the same orders again.
		commits := session.ProduceSync(ctx, entries...).FirstErr() == nil && count%8 != 0
		committed, err := session.End(ctx, kgo.TransactionEndTry(commits))
		if err != nil {
			return err
		}
		if committed {
			fmt.Println("committed")
		}
	}
}
