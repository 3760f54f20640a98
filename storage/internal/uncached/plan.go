package uncached

// BounceBytes is the size of the buffer through which one read fills memory that is not aligned.
const BounceBytes = 1 << 20

// maxCallBytes keeps one system call below the 2 GiB that Linux and macOS transfer at most.
const maxCallBytes = 1 << 30

// Target is the memory for one part of a record. What lies between Len and Cap may be overwritten.
type Target struct {
	Address  uintptr
	Len, Cap int
}

// Span is one vector of a read: Length bytes of the record, from Offset, that belong at From in a part.
type Span struct {
	Call     int   // spans of one call are adjacent in the file
	Offset   int64 // from the start of the record
	Length   int   // with padding
	Part     int
	From     int
	Bounced  bool // the bytes land at BounceAt in the bounce buffer, and are copied to the part after the call
	BounceAt int
}

// Plan appends the spans that read a record, whose parts each start on [Alignment] in the file, into targets.
// Every span has an aligned offset, length and address. An aligned target is read in place, apart from a tail whose
// padding it has no room for. A new call starts only when the bounce buffer or the system's limit is used up.
func Plan(spans []Span, targets []Target) []Span {
	var call, callBytes, bounceUsed int
	var offset int64
	for part, target := range targets {
		padded := Align(target.Len)
		direct := 0
		if target.Address%Alignment == 0 {
			direct = min(padded, target.Cap&^(Alignment-1))
		}
		for from := 0; from < padded; {
			bounced := from >= direct
			if callBytes == maxCallBytes || bounced && bounceUsed == BounceBytes {
				call, callBytes, bounceUsed = call+1, 0, 0
			}
			span := Span{Call: call, Offset: offset, Part: part, From: from, Bounced: bounced}
			if bounced {
				span.Length = min(padded-from, BounceBytes-bounceUsed, maxCallBytes-callBytes)
				span.BounceAt = bounceUsed
				bounceUsed += span.Length
			} else {
				span.Length = min(direct-from, maxCallBytes-callBytes)
			}
			spans = append(spans, span)
			from += span.Length
			callBytes += span.Length
			offset += int64(span.Length)
		}
	}
	return spans
}
