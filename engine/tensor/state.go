package tensor

// Attention describes grouped-query attention with rotary positions.
type Attention struct {
	Heads, KVHeads, HeadDim int
	Scale                   float32 // multiplies the scores before the softmax
	Rotary                  *Rotary // layers that rotate alike share one

	// At most one of these is set.
	Window  int     // a token sees only this many, itself included
	Latent  int     // a value is the last Latent dimensions of its key, none of which rotates
	Indexer Indexer // a token sees only the blocks that it picks

	Bound Bound // optional, and never with a Window
}

// Bound keeps attention in constant memory, as StreamingLLM does. A token sees the first Sink tokens and the latest
// Window, itself included, as if those were the whole text: their positions count from 0 with no gap. So it does not
// matter how the tokens are batched, and precision does not fall however many there have been.
//
// Until there are more than Sink+Window tokens, the bits are those of attention with no bound. With an indexer,
// Sink+Window is at most Block*Blocks, so that every block is picked.
type Bound struct {
	Sink, Window int // Window is 0 for no bound
}

// Appends reports whether a state keeps every token, and so can be trimmed to any length and saved in pieces.
func (a Attention) Appends() bool { return a.Window == 0 && a.Bound.Window == 0 }

// ValueDim returns the width of one head's value.
func (a Attention) ValueDim() int {
	if a.Latent > 0 {
		return a.Latent
	}
	return a.HeadDim
}

// Rotary turns pair i of each head by position*Frequencies[i] radians. The pairs make up the head's first dimensions, and
// any others pass unchanged.
type Rotary struct {
	Frequencies []float32 // some may be zero
	Amplitude   float32   // multiplies the rotated values; 1 except under YaRN
	Adjacent    bool      // pair i is dimensions 2i and 2i+1, and not i and i+len(Frequencies)
}

// Indexer picks the keys that a token attends to. It has one key head, and uses the attention's Rotary.
//
// Tokens form blocks of Block, from position 0. A whole block's key is the mean of its tokens' index keys, RMS-normalised
// and rotated to the block's first position. A token rotates its index queries, and scores each block that is whole by
// then, its own included, as the sum over the heads of max(0, query·key). It sees the best Blocks of them, the earlier
// winning a tie, and the tokens after the last whole block.
type Indexer struct {
	Heads, Dim    int
	Block, Blocks int
	Epsilon       float32
}

// AttendExtras is what only some kinds of attention take.
type AttendExtras struct {
	Sinks Weight // a vector: for each head, a score that takes a share of the softmax and has no value

	IndexQueries Tensor // [rows, indexer heads*dim], normalised
	IndexKeys    Tensor // [rows, indexer dim]
	IndexGain    Weight // of a block key's norm
}

// Convolution describes a causal convolution of each channel by itself. It remembers the last (Taps-1)*Dilation tokens.
type Convolution struct {
	Channels, Taps, Dilation int
}

// Delta describes a gated delta rule. Each value head remembers a float32 matrix S [KeyDim, ValueDim], and consecutive
// value heads share a key head.
type Delta struct {
	KeyHeads, ValueHeads, KeyDim, ValueDim int
}

// DeltaStep is some tokens for a [Delta]. For each token and value head, in float32:
//
//	k = k / sqrt(k·k + 1e-6), and likewise q, which is then divided by sqrt(KeyDim)
//	S = S * exp(-exp(LogRate) * softplus(Time + TimeBias))
//	S = S + k ⊗ (v - kS) * sigmoid(Strength)
//	output = qS
type DeltaStep struct {
	QKV               Tensor // [rows, every query head, then every key head, then every value head]
	Strength, Time    Tensor // [rows, value heads]
	LogRate, TimeBias Weight // vectors [value heads], taken at the precision of the pack
}

// State is what one layer remembers of the tokens so far. Every kind of state can return to a snapshot.
//
// Attention that [Attention.Appends] can always be trimmed, and its snapshots hold no memory. Any other state can be trimmed
// only while it still has what that needs, and a snapshot of it takes no more than the state does, or nothing if it is
// empty. Such a state takes no more than its cost at any time, and nothing after Reserve(0) while it is empty.
type State interface {
	// Len returns the number of tokens seen.
	Len() int
	// Reserve sets the room to at least this many tokens, no fewer than Len, and gives back room beyond that.
	Reserve(tokens int) error
	// Snapshot records the present state.
	Snapshot() Snapshot
	// Restore returns to a snapshot, any number of times, provided that the state has not gone back before it since.
	Restore(Snapshot)
	// Trim forgets all but the first tokens, or reports false and changes nothing.
	Trim(tokens int) bool

	// SavedBytes returns the size of what Save writes, which depends on the state's shape and these positions alone.
	SavedBytes(first, end int) int
	// Save waits for the state and copies it out, outside any scope. A state that appends gives the tokens from first to
	// end, which lie in one run of SaveTokens. Any other gives all that later tokens need, with first 0 and end Len.
	// What it writes holds nothing of any other token.
	Save(first, end int, into []byte) error
	// Load takes what Save wrote, after which the state gives the same bits as the saved one would. A state that
	// appends has first tokens; any other is replaced. Room for end tokens is reserved. It does not keep from.
	Load(first, end int, from []byte) error

	Free()
}

// SaveTokens is the grid on which a state that appends is saved.
const SaveTokens = 256

// Snapshot is a point to which a [State] can return.
type Snapshot interface {
	Free()
}

// Position is the snapshot of a state that only ever appends: its length is all there is to record.
type Position int

// Free does nothing: a position holds no memory.
func (Position) Free() {}
