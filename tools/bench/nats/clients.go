// NATS's side of rsc-bench: a publisher and a pull consumer for each stream, over two connections.
//
// Its arguments are a server's address, a file of records, and the numbers of streams and of copies. It prints the
// server's version. Then it runs a round for each way of publishing that is named on standard input, and prints its
// nanoseconds. Any failure ends the program.
package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"
)

const (
	// As large as the SDK's.
	batch = 500
	// How long any wait may take.
	stall = time.Minute
	// How long one request may take. A cluster without a leader does not answer.
	attempt = 2 * time.Second
)

type publisher func(js jetstream.JetStream, subject string, payloads [][]byte)

var publishers = map[string]publisher{
	"asynchronous publishes": publishAsync,
	"fast batches":           publishFast,
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// retry repeats a request while the servers start and elect their leaders.
func retry[T any](request func(context.Context) (T, error)) T {
	for deadline := time.Now().Add(stall); ; time.Sleep(50 * time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), attempt)
		value, err := request(ctx)
		cancel()
		if err == nil || time.Now().After(deadline) {
			return must(value, err)
		}
	}
}

func connect(address string) jetstream.JetStream {
	connection := retry(func(context.Context) (*nats.Conn, error) { return nats.Connect(address) })
	return must(jetstream.New(connection, jetstream.WithPublishAsyncMaxPending(1<<20), jetstream.WithPublishAsyncTimeout(stall)))
}

func main() {
	// The records stay in the heap, and collecting less often is faster.
	debug.SetGCPercent(400)
	streams, copies := must(strconv.Atoi(os.Args[3])), must(strconv.Atoi(os.Args[4]))
	// The streams take the records in turn, which keeps each key in one stream. The keys are not sent.
	records, number := make([][][]byte, streams), 0
	for line := range bytes.Lines(must(os.ReadFile(os.Args[2]))) {
		_, payload, _ := bytes.Cut(bytes.TrimSpace(line), []byte(" "))
		records[number%streams] = append(records[number%streams], payload)
		number++
	}
	writer, reader := connect(os.Args[1]), connect(os.Args[1])
	fmt.Println("NATS JetStream", writer.Conn().ConnectedServerVersion())
	for input, rounds := bufio.NewScanner(os.Stdin), 0; input.Scan(); rounds++ {
		fmt.Println(round(writer, reader, publishers[input.Text()], rounds, copies, records).Nanoseconds())
	}
}

func round(writer, reader jetstream.JetStream, publish publisher, round, copies int, records [][][]byte) time.Duration {
	storage := jetstream.MemoryStorage
	if copies > 1 {
		storage = jetstream.FileStorage
	}
	var ready, timed, cleared sync.WaitGroup
	start, over := make(chan struct{}), make(chan struct{})
	ready.Add(len(records))
	timed.Add(len(records))
	for index, payloads := range records {
		cleared.Go(func() {
			name := fmt.Sprintf("round-%d-%d", round, index)
			stream := retry(func(ctx context.Context) (jetstream.Stream, error) {
				config := jetstream.StreamConfig{Name: name, Storage: storage, Replicas: copies, AllowBatchPublish: true}
				return reader.CreateStream(ctx, config)
			})
			// One record goes through first, so that no set-up is left for the timed part.
			retry(func(ctx context.Context) (*jetstream.PubAck, error) {
				return writer.Publish(ctx, name, nil, jetstream.WithMsgID("primer"))
			})
			arrived, consuming := consume(stream, copies, append([][]byte{nil}, payloads...))
			await(arrived)
			ready.Done()

			<-start
			publish(writer, name, payloads)
			await(arrived)
			timed.Done()

			<-over
			consuming.Stop()
			if stored := must(stream.Info(context.Background())).State.Msgs - 1; stored != uint64(len(payloads)) {
				log.Fatalf("%d records were sent and %d stored", len(payloads), stored)
			}
			check(reader.DeleteStream(context.Background(), name))
		})
	}
	ready.Wait()
	began := time.Now()
	close(start)
	timed.Wait()
	took := time.Since(began)
	close(over)
	cleared.Wait()
	return took
}

func await(arrived <-chan struct{}) {
	select {
	case <-arrived:
	case <-time.After(stall):
		log.Fatal("records are missing")
	}
}

// publishAsync keeps a batch of publishes in flight, each with its own acknowledgement.
func publishAsync(js jetstream.JetStream, subject string, payloads [][]byte) {
	acks := make([]jetstream.PubAckFuture, 0, batch)
	for index, payload := range payloads {
		acks = append(acks, must(js.PublishAsync(subject, payload)))
		if len(acks) == batch || index == len(payloads)-1 {
			for _, ack := range acks {
				select {
				case <-ack.Ok():
				case err := <-ack.Err():
					log.Fatal(err)
				}
			}
			acks = acks[:0]
		}
	}
}

// publishFast has the server acknowledge a batch at a time, and fail at a gap.
func publishFast(js jetstream.JetStream, subject string, payloads [][]byte) {
	flow := jetstreamext.FastPublishFlowControl{Flow: batch, MaxOutstandingAcks: 2, AckTimeout: stall}
	fast := must(jetstreamext.NewFastPublisher(js, flow))
	last := len(payloads) - 1
	for _, payload := range payloads[:last] {
		must(fast.Add(subject, payload))
	}
	ctx, cancel := context.WithTimeout(context.Background(), stall)
	defer cancel()
	must(fast.Commit(ctx, subject, payloads[last]))
}

// consume signals when the first payload has arrived, and when all have: whole, once and in order. It acknowledges
// cumulatively, once a batch, which is JetStream's cheapest safe way and the same as the SDK's commit.
func consume(stream jetstream.Stream, copies int, payloads [][]byte) (<-chan struct{}, jetstream.ConsumeContext) {
	consumer := retry(func(ctx context.Context) (jetstream.Consumer, error) {
		return stream.CreateConsumer(ctx, jetstream.ConsumerConfig{
			Durable:       "bench",
			AckPolicy:     jetstream.AckAllPolicy,
			AckWait:       stall,
			MaxAckPending: 8 * batch,
			MemoryStorage: copies == 1,
		})
	})
	arrived, count := make(chan struct{}, 2), 0
	handle := func(message jetstream.Msg) {
		if count == len(payloads) || !bytes.Equal(message.Data(), payloads[count]) {
			log.Fatalf("%s arrived out of turn", message.Data())
		}
		if count++; count%batch == 0 {
			check(message.Ack())
		}
		if count == 1 || count == len(payloads) {
			arrived <- struct{}{}
		}
	}
	// A pull that comes before a new consumer has its leader is lost, and only repeated when it has expired.
	return arrived, must(consumer.Consume(handle, jetstream.PullMaxMessages(4*batch), jetstream.PullExpiry(time.Second)))
}
