package bench

import (
	"embed"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// texts were written by a language model, in ASCII. A line of three dashes parts the pieces of each. Changing them
// changes every benchmark's figures.
//
//go:embed texts/*.txt
var texts embed.FS

const (
	// documentBytes make 16k tokens even at eight bytes each, which no tokenizer reaches on tables.
	documentBytes = 128 << 10
	tableRows     = 10
)

func pieces(name string) []string {
	text, _ := texts.ReadFile("texts/" + name + ".txt") // it is embedded
	return strings.Split(strings.TrimSpace(string(text)), "\n---\n")
}

func textOf(k kind) string {
	essays, programs := pieces("prose"), pieces("code")
	switch k {
	case prose:
		return strings.Join(essays, "\n\n")
	case code:
		return strings.Join(programs, "\n\n")
	case mixed:
		return strings.Join(programs[1:], "\n\n")
	}
	var document strings.Builder
	log := newWeatherLog()
	for i := 0; document.Len() < documentBytes; i++ {
		if i < len(essays) {
			fmt.Fprintf(&document, "%s\n\n", essays[i])
		}
		if i%3 == 0 && i/3 < len(programs) {
			fmt.Fprintf(&document, "```\n%s\n```\n\n", programs[i/3])
		} else {
			document.WriteString(log.table())
		}
	}
	return document.String()
}

// weatherLog makes up a station's days, the same in every run.
type weatherLog struct {
	random *rand.PCG
	day    time.Time
}

func newWeatherLog() *weatherLog {
	return &weatherLog{rand.NewPCG(1, 2), time.Date(1931, time.March, 1, 0, 0, 0, 0, time.UTC)}
}

// below draws from the generator itself, whose sequence no release of Go changes.
func (l *weatherLog) below(n int) int { return int(l.random.Uint64() % uint64(n)) }

func (l *weatherLog) oneOf(choices string) string {
	all := strings.Split(choices, ",")
	return all[l.below(len(all))]
}

func (l *weatherLog) table() string {
	var table strings.Builder
	fmt.Fprintf(&table, "Weather log from %s\n\nday | pressure | wind | sky | remarks\n", l.day.Format("2 January 2006"))
	for range tableRows {
		fmt.Fprintf(&table, "%s | %d | %s %s | %s | %s %s\n", l.day.Format("Mon 2"), 975+l.below(60),
			l.oneOf("light,gentle,fresh,strong,gusty,backing,veering"), l.oneOf("north,north-east,east,south-east,south,south-west,west,north-west"),
			l.oneOf("clear,hazy,overcast,broken cloud,drizzle,showers,steady rain,fog,sleet,thunder"),
			l.oneOf("gauge emptied,ferry late,clock wound,lamp trimmed,geese passing,road flooded,mast painted,stores landed,vane oiled,no post"),
			l.oneOf("at dawn,before noon,after dinner,toward dusk,overnight,at high water,on the ebb"))
		l.day = l.day.AddDate(0, 0, 1)
	}
	return table.String() + "\n"
}
