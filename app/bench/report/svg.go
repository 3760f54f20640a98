package report

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The SVG is written here because one drawing has to suit light, dark and paper, and a page that forbids inline styles.
// Chart libraries fix the colour of text as they draw, and those with error bars link megabytes of fonts.

const (
	plotWidth = 640
	ink       = "currentColor"
)

// colours stand out on white and on near-black. Shapes tell the series apart without them.
var (
	colours = []string{"#4a90d9", "#e08a2e", "#35a67c", "#cc6ba8", "#8f7ee0", "#a39a2a", "#d9605a", "#858f9b"}
	shapes  = []string{
		"m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0", "m-3.6-3.6h7.2v7.2h-7.2z", "m0-5l4.8 8.4h-9.6z", "m0-5l5 5l-5 5l-5-5z", "m0 5l4.8-8.4h-9.6z",
	}
)

func colour(series int) string { return colours[series%len(colours)] }

// textWidth is generous, since the reader's font is unknown.
func textWidth(text string) float64 { return 6.8 * float64(utf8.RuneCountInString(text)) }

func shortened(label string) string {
	const most = 36
	if runes := []rune(label); len(runes) > most {
		return string(runes[:most/2]) + "…" + string(runes[len(runes)-most/2+1:])
	}
	return label
}

// axis maps its first and last ticks to the positions from and to.
type axis struct {
	scale
	ticks       []float64
	from, to    float64
	logarithmic bool
}

// axisFor has round ticks, and always includes zero, so that lengths can be compared.
func axisFor(unit string, values []float64, from, to float64) axis {
	low, high := min(0, slices.Min(values)), max(0, slices.Max(values))
	a := axis{scale: scaleFor(unit, max(high, -low)), from: from, to: to}
	if low, high = low/a.divisor, high/a.divisor; high-low < 1e-12 {
		low, high = 0, 1
	}
	rough := high/6 - low/6
	step := math.Pow(10, math.Floor(math.Log10(rough)))
	factor, _ := find([]float64{1, 2, 5, 10, 20}, func(f float64) bool { return f*step >= rough })
	step *= factor
	for i := math.Floor(low / step); i <= math.Ceil(high/step); i++ {
		a.ticks = append(a.ticks, i*step*a.divisor)
	}
	if len(a.ticks) == 0 { // the values overflowed
		a.ticks = []float64{0}
	}
	return a
}

func (a axis) at(x float64) float64 {
	first, last := a.ticks[0], a.ticks[len(a.ticks)-1]
	if first == last {
		return (a.from + a.to) / 2
	}
	if a.logarithmic {
		x, first, last = math.Log(x), math.Log(first), math.Log(last)
	}
	return a.from + (a.to-a.from)*(x-first)/(last-first)
}

func (a axis) label(tick float64) string {
	if math.Abs(tick/a.divisor) >= 1000 {
		return a.bare(tick)
	}
	return strings.Replace(strconv.FormatFloat(tick/a.divisor, 'g', 7, 64), "-", "−", 1)
}

// canvas collects a plot's elements. Text is placed by its middle height.
type canvas struct{ strings.Builder }

// plot ends the drawing with its key, beneath the last line of text.
func (c *canvas) plot(d drawing, last float64) Plot {
	fmt.Fprintf(c, `<text x="0" y="%.0f" font-size="10" opacity="0.7">%s</text>`, last+22, d.key)
	return Plot{d.title, fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %.0f" role="img" aria-label="%s" `+
		`font-family="system-ui, sans-serif" font-size="12" fill="currentColor">%s</svg>`, plotWidth, last+26, html.EscapeString(d.title), c)}
}

func (c *canvas) text(x, y float64, anchor, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>`, x, y+4, anchor, html.EscapeString(text))
}

func (c *canvas) upright(x, y float64, text string) {
	fmt.Fprintf(c, `<g transform="rotate(-90 %.1f %.1f)">`, x, y)
	c.text(x, y, "middle", text)
	c.WriteString("</g>")
}

func (c *canvas) line(x1, y1, x2, y2, opacity float64) {
	fmt.Fprintf(c, `<path d="M%.1f %.1fL%.1f %.1f" stroke="%s" opacity="%g"/>`, x1, y1, x2, y2, ink, opacity)
}

func (c *canvas) grid(x1, y1, x2, y2, tick float64) {
	opacity := 0.12
	if tick == 0 {
		opacity = 0.5
	}
	c.line(x1, y1, x2, y2, opacity)
}

func (c *canvas) stroke(x1, y1, x2, y2 float64, series int) {
	fmt.Fprintf(c, `<path d="M%.1f %.1fL%.1f %.1f" stroke="%s" stroke-width="1.8"/>`, x1, y1, x2, y2, colour(series))
}

func (c *canvas) levelWhisker(x1, x2, y float64) {
	fmt.Fprintf(c, `<path d="M%.1f %.1fv8m0-4H%.1fm0-4v8" fill="none" stroke="%s"/>`, x1, y-4, x2, ink)
}

func (c *canvas) uprightWhisker(x, y1, y2 float64, series int) {
	fmt.Fprintf(c, `<path d="M%.1f %.1fh8m-4 0V%.1fm-4 0h8" fill="none" stroke="%s"/>`, x-4, y1, y2, colour(series))
}

func (c *canvas) box(x1, x2, middle, height float64, series int) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%g" fill="%s"/>`,
		min(x1, x2), middle-height/2, math.Abs(x2-x1), height, colour(series))
}

func (c *canvas) dot(x, y float64) {
	fmt.Fprintf(c, `<circle cx="%.1f" cy="%.1f" r="2.3" opacity="0.55"/>`, x, y)
}

func (c *canvas) marker(x, y float64, series int) {
	fmt.Fprintf(c, `<path d="M%.1f %.1f%s" fill="%s"/>`, x, y, shapes[series%len(shapes)], colour(series))
}

// legend returns where the plot may begin. A single series needs none.
func (c *canvas) legend(d drawing, left float64) float64 {
	if len(d.series) < 2 {
		return 2
	}
	x, y := left, 9.0
	for i, name := range mapped(d.series, shortened) {
		width := textWidth(name) + 26
		if x+width > plotWidth {
			x, y = left, y+18
		}
		if d.filled {
			c.box(x, x+10, y, 10, i)
		} else {
			c.marker(x+5, y, i)
		}
		c.text(x+15, y, "start", name)
		x += width
	}
	return y + 15
}
