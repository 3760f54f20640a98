package report

import (
	"math"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

const roughMark = "†"

// scale is a unit fit for reading: the ends of an interval, or the ticks of an axis, all take one.
type scale struct {
	divisor float64
	unit    string
}

func scaleFor(unit string, typical float64) scale {
	typical = math.Abs(typical)
	switch {
	case unit == Fraction:
		return scale{0.01, "%"}
	case unit == Millis && typical >= 1000:
		return scale{1000, "s"}
	case unit == Bytes:
		s := scale{1, Bytes}
		for _, larger := range []string{"KiB", "MiB", "GiB", "TiB"} {
			if typical >= s.divisor*1024 {
				s = scale{s.divisor * 1024, larger}
			}
		}
		return s
	}
	return scale{1, unit}
}

// bare gives three significant digits, or all of a whole part. A count has no decimals.
func (s scale) bare(x float64) string {
	x /= s.divisor
	size := math.Abs(x)
	var text string
	switch {
	case size >= 1e15 || size < 1e-5 && size > 0:
		text = strconv.FormatFloat(size, 'e', 2, 64)
	case size >= 99.95 || size == math.Trunc(size) && (size == 0 || s.unit != "×"):
		text = humanize.Comma(int64(math.Round(size)))
	default:
		text = strconv.FormatFloat(size, 'f', 2-int(math.Floor(math.Log10(size*1.0005))), 64)
	}
	if x < 0 {
		return "−" + text
	}
	return text
}

func (s scale) text(x *float64) string {
	switch {
	case x == nil:
		return Unavailable
	case s.unit == "" || s.unit == "%" || s.unit == "×":
		return s.bare(*x) + s.unit
	}
	return s.bare(*x) + " " + s.unit
}

// interval is empty if there is none. n is the number of samples behind it.
func (s scale) interval(e Estimate, n int) string {
	if !e.hasInterval() {
		return ""
	}
	text := s.bare(*e.Low) + " to " + s.bare(*e.High)
	if n < leastForInterval {
		text += roughMark
	}
	return text
}

func (s scale) cell(e Estimate, n int) Cell {
	if e.Value == nil {
		return Cell{Text: Unavailable, Tone: muted, Numeric: true}
	}
	cell := Cell{Text: s.text(e.Value), Detail: s.interval(e, n), Numeric: true}
	if n == 1 {
		cell.Detail = "one sample"
	}
	return cell
}

func (e Estimate) scale(unit string) scale {
	largest := 0.0
	for _, x := range []*float64{e.Value, e.Low, e.High} {
		if x != nil {
			largest = max(largest, math.Abs(*x))
		}
	}
	return scaleFor(unit, largest)
}

func (e Estimate) cell(unit string, n int) Cell { return e.scale(unit).cell(e, n) }

func (f Fact) cell() Cell {
	switch {
	case f.Value != nil:
		return Cell{Text: scaleFor(f.Unit, *f.Value).text(f.Value), Detail: f.Text}
	case f.Text == "" || strings.HasPrefix(f.Text, Unavailable):
		return Cell{Text: Unavailable + strings.TrimPrefix(f.Text, Unavailable), Tone: muted}
	}
	return Cell{Text: f.Text}
}
