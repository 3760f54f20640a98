// Package metal is the MLX backend: Metal on a Mac, and MLX's CUDA or CPU build on Linux. It needs cgo, and the
// libraries that build/mlx/setup provides.
//
// Operations only build a graph. Kept tensors and written states wait in a queue, which hands them to MLX when a scope
// ends and bounds how much work, and so how much memory, is in flight.
//
// Activations, states, plain weights and scales share one type: float32 on the CPU, where MLX sums in the activation
// type, and the type of the model's embedding table on a GPU. Parts of another type are converted as they arrive, since
// MLX would otherwise convert a whole pool at every use. A vector that this rounds is also kept in float32, for routers
// and the delta rule, which compute in float32 and cast their results back.
//
// Weights and slots are written through MLX's data pointer, which is outside its contract and holds only while the
// array is never an operation's output and the stream is not reading that slot. On CUDA, or with [Options.CopySlots],
// they are uploaded by slice updates instead, which work in place only while nothing else refers to the array.
//
// MLX picks a kernel, and so the last bits of a result, from the shapes of a batch. The kernel for a chunk's experts is
// therefore fixed by the model and the chunk's length, and a part of the chunk is padded until MLX picks the same.
// On CUDA, which would spend a whole tile on each pair, a long chunk's pairs are dealt into tiles here instead.
package metal

// Options turn off what a machine may get wrong.
type Options struct {
	// CopySlots fills weights and slots by upload rather than through MLX's data pointer. It is always so on CUDA.
	CopySlots bool
	// NoCompile uses only MLX's built-in kernels, and neither our own nor those that it generates by fusing operations.
	NoCompile bool
}

// Info describes the MLX that this executable loaded.
type Info struct {
	Version string
	Device  string // "metal", "cuda" or "cpu"
	Binding string // "system" or "bridge"
}
