package verify

import (
	"fmt"
	"strings"
)

// Opening is a text to continue, short enough for MLX without a GPU.
const Opening = "A canal lock works by"

// Lists whose lengths share no factor, so that a long log does not repeat itself.
var (
	boats   = []string{"a coal barge", "the mail boat", "a yellow dredger", "an old tug", "a family's narrowboat", "the ferry", "a racing eight"}
	errands = []string{"rose to the upper reach", "went down to the river", "waited for the gates", "paid its toll", "took on water"}
	weather = []string{"in thick fog", "under a clear sky", "during a storm", "at low water"}
)

// Logbook returns a request for a long reply, in more than this many words and so more than this many tokens.
func Logbook(words int) string {
	var text strings.Builder
	text.WriteString("Here is the log of a canal lock.\n\n")
	for day := 0; words >= 0; day++ {
		entry := fmt.Sprintf("On day %d %s %s %s.\n", day+1, boats[day%len(boats)], errands[day%len(errands)], weather[day%len(weather)])
		text.WriteString(entry)
		words -= len(strings.Fields(entry))
	}
	return text.String() + "\nExplain at length how such a lock works, and what its keeper does."
}
