package template

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/metrics"
	"time"

	"github.com/ardanlabs/jinja"

	"sluice/engine/generate"
)

// The limits of one render. Those on size and steps grow with the conversation.
const (
	baseValueBytes = 512 << 10
	baseHeapBytes  = 16 << 20
	baseSteps      = 200_000
	maxDuration    = 20 * time.Second // ends a render whose steps are few but slow
	maxStackFrames = 4000             // a macro's call takes 10 to 40
	maxValueDepth  = 64               // also ends the walk of a list that contains itself

	itemBytes = 32 // the size of a jinja.Value

	// The dearer checks are made this often.
	stackCheckSteps = 8
	stackSlackBytes = 4 << 20
	heapCheckBytes  = 256 << 10

	heapMetric  = "/memory/classes/heap/objects:bytes"
	stackMetric = "/memory/classes/heap/stacks:bytes"
)

var (
	errTooDeep  = errors.New("it nests calls too deeply, as a macro that calls itself does")
	errTooSlow  = errors.New("it runs for too long, as an endless loop does")
	errTooLarge = errors.New("it builds too much text or data")
)

// guard holds one render to its limits.
type guard struct {
	sourceBytes   int
	maxValueBytes int
	maxHeapBytes  uint64
	stackBytes    uint64 // of all goroutines, when the render began
	stepsLeft     int
	deadline      time.Time
	unchecked     int // bytes that may have been allocated since the heap was measured
}

func newGuard(conversation Conversation, sourceBytes int) *guard {
	messages := conversation.Messages
	input := (&generate.Request{Messages: messages, Tools: conversation.Tools}).TextBytes()
	for _, message := range messages {
		input += len(message.Role) + 8*itemBytes*(1+len(message.ToolCalls))
	}
	return &guard{
		sourceBytes:   sourceBytes,
		maxValueBytes: baseValueBytes + 4*input,
		maxHeapBytes:  measure(heapMetric) + uint64(baseHeapBytes+16*input),
		stackBytes:    measure(stackMetric),
		// Some templates scan the conversation once for each message.
		stepsLeft: baseSteps + 16*input + 32*len(messages)*len(messages),
		deadline:  time.Now().Add(maxDuration),
	}
}

// install adds to values the functions that instrumented source calls.
func (g *guard) install(values map[string]jinja.Value) {
	noArguments := jinja.NewDict()
	values[stepName] = function(func(call) (jinja.Value, error) {
		// Until the next step, a template can write at most all of its own text.
		return noArguments, g.step(g.sourceBytes)
	})
	values[weighName] = function(func(c call) (jinja.Value, error) {
		size := weigh(c.args[0], g.maxValueBytes)
		if err := g.checkSize(size); err != nil {
			return jinja.Undefined(), err
		}
		return c.args[0], g.step(size)
	})
	g.installGrowthChecks(values)
}

func (g *guard) checkSize(size int) error {
	if size > g.maxValueBytes {
		return fmt.Errorf("%w: over %d bytes in one value", errTooLarge, g.maxValueBytes)
	}
	return nil
}

// step counts one step, which may allocate about the given bytes.
func (g *guard) step(bytes int) error {
	g.stepsLeft--
	if g.stepsLeft%stackCheckSteps == 0 {
		// Counting frames is slow, so it waits until some stack has grown.
		if measure(stackMetric) > g.stackBytes+stackSlackBytes && isTooDeep() {
			return errTooDeep
		}
		if g.stepsLeft <= 0 || time.Now().After(g.deadline) {
			return errTooSlow
		}
	}
	if g.unchecked += bytes; g.unchecked >= heapCheckBytes {
		g.unchecked = 0
		// Variables and output are out of sight inside the library, so their sum is read off the heap.
		if measure(heapMetric) > g.maxHeapBytes {
			if isTooDeep() { // the cause, where a stack that was already large hid it
				return errTooDeep
			}
			runtime.GC()
			if measure(heapMetric) > g.maxHeapBytes {
				return errTooLarge
			}
		}
	}
	return nil
}

func isTooDeep() bool { return runtime.Callers(maxStackFrames, make([]uintptr, 1)) > 0 }

func measure(metric string) uint64 {
	sample := []metrics.Sample{{Name: metric}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

// weigh returns the size that value would have with every shared part copied, or some size above limit.
func weigh(value jinja.Value, limit int) int { return weighAtDepth(value, limit, 0) }

func weighAtDepth(value jinja.Value, limit, depth int) int {
	if depth > maxValueDepth {
		return limit + 1
	}
	size := itemBytes
	switch {
	case value.IsString():
		size += len(value.AsString())
	case value.IsList():
		for _, item := range value.AsList().Items {
			if size += weighAtDepth(item, limit-size, depth+1); size > limit {
				break
			}
		}
	case value.IsDict():
		for key, item := range value.AsDict().Data {
			if size += len(key) + weighAtDepth(item, limit-size, depth+1); size > limit {
				break
			}
		}
	}
	return size
}
