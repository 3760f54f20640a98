package history

import (
	"context"
	"database/sql"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"testing"
)

const (
	crowdConversations, crowdMessages = 10_000, 10
	longMessages                      = 500
	pageLength                        = 100
)

// crowdedFolder is made once for all the benchmarks.
var crowdedFolder string

func TestMain(m *testing.M) {
	defer func() { os.RemoveAll(crowdedFolder) }()
	m.Run()
}

// prose returns a function that makes up text whose words follow Zipf's law, as a language's do.
func prose(random *rand.Rand, common string, rare func() string, space string) func(words int) string {
	vocabulary := strings.Fields(common)
	for len(vocabulary) < 20_000 {
		vocabulary = append(vocabulary, rare())
	}
	ranks := rand.NewZipf(random, 1.1, 2, uint64(len(vocabulary)-1))
	return func(words int) string {
		text := make([]string, words)
		for i := range text {
			text[i] = vocabulary[ranks.Uint64()]
		}
		return strings.Join(text, space)
	}
}

var makeCrowd = sync.OnceFunc(func() {
	random := rand.New(rand.NewPCG(1, 2))
	spell := func(first rune, letters, length int) func() string {
		return func() (text string) {
			for range length/2 + random.IntN(length) {
				text += string(first + rune(random.IntN(letters)))
			}
			return text
		}
	}
	english := prose(random, "the of and to a in that is with this for there then they their café", spell('a', 26, 6), " ")
	japanese := prose(random, "の に は 、 を です 。 東京 する", spell('一', 2000, 2), "")

	crowdedFolder = must(os.MkdirTemp("", "sluice-history-"))
	s, ctx := New(crowdedFolder, nil), context.Background()
	defer s.Close()
	check(s.write(ctx, func(tx *sql.Tx) error {
		for i := range crowdConversations {
			write, length := english, crowdMessages
			if i%5 == 4 {
				write = japanese
			} else if i == 0 {
				length = longMessages
			}
			e, parent := exported{Conversation: Conversation{ID: fmt.Sprint(i), Title: write(5), Updated: random.Int64(), Pinned: i%1000 == 0}}, ""
			for m := range length {
				turn := Turn{ID: newID(), Role: User, Content: write(15)}
				if m%2 == 1 {
					turn.Role, turn.Status, turn.Content, turn.Figures = Assistant, Finished, write(100), &Figures{DecodeTPS: new(33.0)}
				}
				e.Messages, parent = append(e.Messages, exportedMessage{turn, parent, true}), turn.ID
			}
			must(merge(ctx, tx, e))
		}
		return nil
	}))
})

// crowded opens 10,000 conversations of 10 messages, a fifth of them Japanese. Conversation "0" has 500 messages.
func crowded(b *testing.B) *tested {
	makeCrowd()
	return openIn(b, crowdedFolder)
}

func BenchmarkOpen(b *testing.B) {
	makeCrowd()
	for b.Loop() {
		s := New(crowdedFolder, nil)
		must(s.List(b.Context(), "", 0, pageLength))
		s.Close()
	}
}

func BenchmarkList(b *testing.B) {
	s := crowded(b)
	for name, page := range map[string][2]int{"first": {0, pageLength}, "last": {crowdConversations - pageLength, pageLength}, "all": {0, 0}} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				must(s.List(b.Context(), "", page[0], page[1]))
			}
		})
	}
}

func BenchmarkSearch(b *testing.B) {
	s := crowded(b)
	for _, query := range []string{"t", "the", "that", "the of and", "cafe", "の", "東京", "のには", "nowhere000"} {
		b.Run(query, func(b *testing.B) {
			for b.Loop() {
				if found := must(s.List(b.Context(), query, 0, pageLength)); len(found) == 0 != (query == "nowhere000") {
					b.Fatalf("%d were found", len(found))
				}
			}
		})
	}
}

func BenchmarkThread(b *testing.B) {
	s := crowded(b)
	for b.Loop() {
		if thread := must(s.Thread(b.Context(), "0")); len(thread.Turns) != longMessages {
			b.Fatalf("it has %d turns", len(thread.Turns))
		}
	}
}

// BenchmarkExchange is what the history adds to a question and its reply.
func BenchmarkExchange(b *testing.B) {
	s := crowded(b)
	for b.Loop() {
		s.start("When does the gate open?", "At dawn.")
	}
}
