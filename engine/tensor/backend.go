// Package tensor is the interface between the model code and the two backends, CPU and MLX.
//
// The operations are coarse, so that each backend can choose its own layouts and kernels. Every activation is a
// matrix with one row a token. Only Sluice's own backends implement these interfaces, which gain methods as
// architectures need them.
//
// Threads. The goroutine that opened a backend makes every call to it and to what it made, and stays locked to its
// thread. The one exception: any goroutine may write to the memory that [Pool.Parts] returned.
//
// Lifetimes. Operations run inside [Ops.Scope], and their results die with it unless [Ops.Keep] is called. Weights,
// states, pools, mixtures and kept tensors live until they are freed.
//
// Errors. Operations return only values, and may be lazy. A backend remembers its first failure and returns it from
// the next call that returns an error; states written since the last success must then be discarded. Shapes that do
// not fit are the caller's bug, and may panic.
//
// Exactness. A token's result never depends on how many slots there are, which slot holds an expert, or how the
// experts were divided among calls to [Mixture.Run]; and [Pool.Run] gives the same bits as a [Mixture].
package tensor

import "sluice/storage"

// Backends read packs as they are, so they share the pack's descriptions.
type (
	// DType is a floating-point element type.
	DType = storage.DType
	// Format says how weights are stored: plain, or as codes.
	Format = storage.Format
	// Matrix describes weights of shape [outputs, inputs].
	Matrix = storage.Matrix
	// Expert describes the three matrices of one expert.
	Expert = storage.Expert
)

// The element types.
const (
	BF16 = storage.BF16
	F16  = storage.F16
	F32  = storage.F32
)

// Alignment is the boundary on which memory must start for a read to land in it directly.
const Alignment = storage.Alignment

// Opener starts a backend for one model. The format is that of the model's embedding table, and sets the precision
// of activations and states.
type Opener func(Format) (Backend, error)

// Backend holds one model's memory and runs its operations.
type Backend interface {
	Ops
	Costs

	// Name returns "cpu" or "mlx".
	Name() string

	// ChunkTokens returns the most rows that one operation takes. A prompt is cut at its multiples.
	ChunkTokens() int

	// ResumeTokens returns the grid on which a prompt can be cut without changing a bit: 1 if batching never matters,
	// and otherwise ChunkTokens.
	ResumeTokens() int

	// Numerics names all that decides this backend's bits, apart from the model and Sluice's build.
	Numerics() string

	// Tune replaces the tuning, between passes, and releases the scratch. The three methods above and the costs follow it.
	// It ignores a field that the backend has no choice for. After an error the tuning is as it was.
	Tune(Tuning) error
	Choices() Choices

	// Load makes one weight of matrices that take the same input, which the backend may fuse. It calls fill for each
	// matrix in turn, with memory for each of its parts.
	Load(matrices []Matrix, fill func(index int, parts [][]byte) error) (Weight, error)

	// Each of these returns an empty state.
	NewKV(Attention) State
	NewConvolution(Convolution) State
	NewDelta(Delta) State

	// NewPool returns a pool with no slots for a layer of count experts.
	NewPool(expert Expert, gating Gating, count int) Pool

	// ReleaseScratch gives back the working memory that earlier operations left cached.
	ReleaseScratch()

	// WatchActivations starts to measure all that the backend holds beside weights, slots and states, outside any scope.
	// Its result ends that, and returns the peak in bytes.
	WatchActivations() (stop func() (int64, error))

	// Counts returns the totals since the backend was opened.
	Counts() Counts

	// Close ends the backend. Everything that it made must have been freed.
	Close()
}

// Counts is the host's work on behalf of a device. Both are 0 for a backend that computes as it is called.
type Counts struct {
	Operations int64 // added to the device's graph
	Waits      int64 // times that the host waited for the device
}

// Weight is one or more loaded matrices.
type Weight interface {
	Free()
}

// Costs tells the most memory that things take, in bytes, before they are made.
type Costs interface {
	WeightBytes(Matrix) int64
	SlotBytes(Expert) int64
	// KVBytes covers one layer's state after State.Reserve(tokens).
	KVBytes(attention Attention, tokens int) int64
	ConvolutionBytes(Convolution) int64
	DeltaBytes(Delta) int64
	// ScratchBytes covers all else that a pass needs: activations, kept tensors, one mixture and staging buffers.
	ScratchBytes(Work) int64
}

// MaxCuts is how often a pass may be cut between the multiples of the chunk size, if the backend resumes at any token.
const MaxCuts = 4

// Work describes a pass of tokens through one layer.
type Work struct {
	Tokens      int       // in the pass, which may start and end inside a chunk, and have MaxCuts
	Context     int       // tokens that the last of them attends to
	Hidden      int       // width of an expert's input and output
	Kept        int       // summed widths of the tensors, at most four, that are kept for each token at once
	Scope       int       // summed widths of the tensors that one scope makes
	Operations  int       // that one scope runs
	Widest      int       // most columns of any tensor that a dense matrix multiplies
	Vocab       int       // width of the logits, which are made for one token and then scaled and capped
	Attention   Attention // each of these four is zero if the layer has none
	Delta       Delta
	Convolution Convolution // the widest
	Expert      Expert
	TopK        int // experts a token
	Reads       int // most slots between Pool.Parts and Pool.Install at once
}
