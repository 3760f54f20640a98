package backend

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"sluice/engine/guard"
)

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// ParseSize reads a size as people type it: 8GB, 8 GiB, 512m, or 25% of the machine's memory. Units without an "i" are
// powers of 1000.
func ParseSize(text string) (int64, error) {
	text = strings.TrimSpace(text)
	if number, isShare := strings.CutSuffix(text, "%"); isShare {
		percent, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
		if err != nil || !(percent > 0 && percent <= 100) {
			return 0, fmt.Errorf("%q is not a share of memory: give one above 0%% and up to 100%%", text)
		}
		memory, err := guard.ReadMemory()
		if err != nil {
			return 0, fmt.Errorf("the machine's memory is unavailable (%w): give a size such as 8GB", err)
		}
		return max(int64(float64(memory.Total)*percent/100), 1), nil
	}
	if strings.Contains(text, ",") { // 1,5 GB and 1,500 MB cannot be told apart
		return 0, fmt.Errorf("%q has a comma: write the size as 1.5GB or 1500MB", text)
	}
	bytes, err := humanize.ParseBytes(text)
	if err != nil || bytes == 0 || bytes > math.MaxInt64 {
		return 0, fmt.Errorf("%q is not a size: give one such as 8GB, 8 GiB, 512m or 25%%", text)
	}
	return int64(bytes), nil
}
