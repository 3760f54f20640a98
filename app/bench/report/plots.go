package report

import (
	"math"
	"slices"
)

// drawing is what every kind of plot needs beside its data. Each gives an empty Plot if there is no value to draw.
type drawing struct {
	title, unit, better string
	series              []string

	key    string // what the marks are, so that a plot can stand alone
	filled bool   // the series are boxes, not markers
}

// extent lists every number that the marks put on an axis.
func extent(marks ...mark) (values []float64) {
	for _, m := range marks {
		if m.Value != nil {
			values = append(append(values, *m.Value), m.samples...)
		}
		if m.Value != nil && m.hasInterval() {
			values = append(values, *m.Low, *m.High)
		}
	}
	return values
}

func applying(marks []mark) []mark { return filtered(marks, func(m mark) bool { return m.applies }) }

// inRows draws what bars, stacks and spans share: a label for each row, and an axis across them.
func (d drawing) inRows(rows []row, reach func(...mark) []float64, height func([]mark) float64, draw func(c *canvas, x axis, y float64, marks []mark)) Plot {
	const padding, valueRoom = 12, 64
	rows = filtered(rows, func(r row) bool { return len(applying(r.marks)) > 0 })
	var values []float64
	left, total := 0.0, 0.0
	for _, r := range rows {
		values = append(values, reach(r.marks...)...)
		left, total = max(left, textWidth(shortened(r.label))+12), total+height(r.marks)+padding
	}
	if len(values) == 0 {
		return Plot{}
	}
	c := new(canvas)
	y := c.legend(d, left)
	bottom := y + total
	x := axisFor(d.unit, values, left, plotWidth-valueRoom)
	for _, tick := range x.ticks {
		c.grid(x.at(tick), y, x.at(tick), bottom, tick)
		c.text(x.at(tick), bottom+12, "middle", x.label(tick))
	}
	for _, r := range rows {
		c.text(left-8, y+(height(r.marks)+padding)/2, "end", shortened(r.label))
		draw(c, x, y+padding/2, r.marks)
		y += height(r.marks) + padding
	}
	c.text((x.from+x.to)/2, bottom+30, "middle", d.caption(x.scale))
	return c.plot(d, bottom+30)
}

func (d drawing) caption(s scale) string {
	switch {
	case d.better == "":
		return s.unit
	case s.unit == "":
		return d.better + " is better"
	}
	return s.unit + " (" + d.better + " is better)"
}

// bars shows each median, with a whisker for its interval and a dot for each sample.
func (d drawing) bars(rows []row) Plot {
	const pitch, thickness = 18, 15
	d.key, d.filled = "Bars are medians, whiskers 95% intervals and dots samples.", true
	height := func(marks []mark) float64 { return pitch * float64(len(applying(marks))) }
	return d.inRows(rows, extent, height, func(c *canvas, x axis, y float64, marks []mark) {
		for i, m := range marks {
			if !m.applies {
				continue
			}
			middle, end := y+pitch/2, slices.Max(append(extent(m), 0))
			y += pitch
			c.text(x.at(end)+7, middle, "start", m.brief(d.unit))
			if m.Value == nil {
				continue
			}
			c.box(x.at(0), x.at(*m.Value), middle, thickness, i)
			if m.hasInterval() {
				c.levelWhisker(x.at(*m.Low), x.at(*m.High), middle)
			}
			for _, sample := range m.samples {
				c.dot(x.at(sample), middle)
			}
		}
	})
}

// brief names the unit only if it is scaled, and so may differ from the axis's.
func (m mark) brief(unit string) string {
	s := m.scale(unit)
	if !slices.Contains([]string{Bytes, Fraction, Millis}, unit) {
		s.unit = ""
	}
	return s.text(m.Value)
}

func oneLineHigh([]mark) float64 { return 18 }

func (d drawing) stack(rows []row) Plot {
	d.key, d.filled = "Each part is a median.", true
	sums := func(marks ...mark) (ends []float64) {
		sum := 0.0
		for _, m := range marks {
			if m.Value != nil {
				sum += *m.Value
				ends = append(ends, sum)
			}
		}
		return ends
	}
	return d.inRows(rows, sums, oneLineHigh, func(c *canvas, x axis, y float64, marks []mark) {
		sum := 0.0
		for i, m := range marks {
			if m.Value != nil {
				c.box(x.at(sum), x.at(sum+*m.Value), y+9, 18, i)
				sum += *m.Value
			}
		}
		if slices.ContainsFunc(marks, func(m mark) bool { return m.applies && m.Value == nil }) {
			c.text(x.at(sum)+7, y+9, "start", "incomplete")
		}
	})
}

// spans joins a row's rising values by a line.
func (d drawing) spans(rows []row) Plot {
	d.key = "Percentiles of all the runs together."
	values := func(marks ...mark) []float64 {
		return extent(mapped(marks, func(m mark) mark { return mark{Estimate: Estimate{Value: m.Value}} })...)
	}
	return d.inRows(rows, values, oneLineHigh, func(c *canvas, x axis, y float64, marks []mark) {
		at := mapped(values(marks...), x.at)
		if len(at) < len(marks) {
			return
		}
		c.line(at[0], y+9, at[len(at)-1], y+9, 0.5)
		for i, position := range slices.Backward(at) {
			c.marker(position, y+9, i)
		}
	})
}

// lines takes each line's points in order of x.
func (d drawing) lines(lines [][]point, xName, xUnit string) Plot {
	const left, right, height, inset = 62, plotWidth - 16, 210, 24
	d.key = "Points are medians, and whiskers 95% intervals."
	points := slices.Concat(lines...)
	if len(points) == 0 {
		return Plot{}
	}
	c := new(canvas)
	top := c.legend(d, left) + 6
	bottom := top + height
	y := axisFor(d.unit, extent(mapped(points, func(p point) mark { return p.mark })...), bottom, top)
	for _, tick := range y.ticks {
		c.grid(left, y.at(tick), right, y.at(tick), tick)
		c.text(left-6, y.at(tick), "end", y.label(tick))
	}
	c.upright(10, top+height/2, d.caption(y.scale))

	x := axis{from: left + inset, to: right - inset}
	x.ticks = distinct(slices.Sorted(slices.Values(mapped(points, func(p point) float64 { return p.x }))))
	first, last := x.ticks[0], x.ticks[len(x.ticks)-1]
	x.scale, x.logarithmic = scaleFor(xUnit, last), first > 0 && last >= 10*first
	free := math.Inf(-1) // where the last label ended
	for _, tick := range x.ticks {
		c.line(x.at(tick), bottom, x.at(tick), bottom+4, 0.5)
		if half := textWidth(x.bare(tick)) / 2; x.at(tick)-half > free {
			c.text(x.at(tick), bottom+14, "middle", x.bare(tick))
			free = x.at(tick) + half + 4
		}
	}
	if x.unit != xUnit {
		xName += ", " + x.unit
	}
	if x.logarithmic {
		xName += " (log scale)"
	}
	c.text((left+right)/2, bottom+32, "middle", xName)

	for i, line := range lines {
		nudge := 4 * (float64(i) - float64(len(lines)-1)/2) // so that no series hides another
		across := func(p point) float64 { return x.at(p.x) + nudge }
		for j, p := range line {
			if j > 0 {
				c.stroke(across(line[j-1]), y.at(*line[j-1].Value), across(p), y.at(*p.Value), i)
			}
			if p.hasInterval() {
				c.uprightWhisker(across(p), y.at(*p.Low), y.at(*p.High), i)
			}
			c.marker(across(p), y.at(*p.Value), i)
		}
	}
	return c.plot(d, bottom+32)
}
