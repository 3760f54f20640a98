package storage

// Blueprint lists the weights that a model's config calls for. The engine knows the architectures and draws it up;
// import finds each weight in the checkpoint, checks its shape and ignores nothing silently.
//
// Names are those of a text-only checkpoint, such as "model.layers.0.mlp" and "lm_head". Import finds them too under the
// prefixes that a model with a vision tower has.
type Blueprint struct {
	ModelType string
	Dense     []DenseSpec
	Experts   []ExpertSpec
	Tables    []TableSpec
	Constants []ConstantSpec
	Drafts    []string // prefixes of a draft head's tensors, beyond the usual "mtp."
}

// Parameters returns the number of weights.
func (b *Blueprint) Parameters() (total int64) {
	for _, spec := range b.Dense {
		total += int64(spec.Rows) * int64(spec.Cols)
	}
	for _, spec := range b.Experts {
		total += 3 * int64(spec.Count) * int64(spec.Hidden) * int64(spec.Width)
	}
	for _, spec := range b.Tables {
		total += int64(spec.Rows) * int64(spec.Cols)
	}
	return total
}

// Role says how import may store a dense weight that arrives unquantized.
type Role int

const (
	// RoleProjection is a linear layer or an embedding table, which import may quantize.
	RoleProjection Role = iota
	// RoleRouter is a matrix that chooses experts. Import keeps it as it is: a small error there changes the choice.
	RoleRouter
	// RoleVector is a norm's weight or a bias, of shape [Cols]. It is never quantized.
	RoleVector
	// RoleOffsetGain is a RoleVector that the vendor stores less 1, and MLX as it is used. The pack has it as it is used.
	RoleOffsetGain
	// RoleKernel is a convolution's weights, kept as a vector [channels][Taps]. The vendor's shape is [channels, 1, taps]
	// and MLX's [channels, taps, 1], which is how import tells whose gains it has.
	RoleKernel
)

// DenseSpec is one weight that stays in memory.
type DenseSpec struct {
	Name       string // the checkpoint's tensor name, such as "model.layers.0.self_attn.q_proj.weight"
	Rows, Cols int    // Rows is 1 for a vector
	Role       Role
	Aliases    []string // other names that checkpoints give the tensor; the pack always uses Name

	Taps  int  // of a RoleKernel
	Heads int  // if not 0, the checkpoint's shape is [Heads, Rows/Heads, Cols]
	From  *Cut // where a checkpoint that lacks the tensor has its values
}

// Cut takes the same rows out of each head of a larger matrix, of shape [heads*HeadRows, Cols].
type Cut struct {
	Name           string
	HeadRows, Cols int
	First, Count   int
	Transposed     bool // each head's piece is stored as [Cols, Count]
}

// TableSpec is an embedding table that is too large to load, and is read by rows. A checkpoint may hold it in pieces,
// with ".shard_N.weight" or ".shards.N.weight" in place of ".weight".
type TableSpec struct {
	Name       string
	Rows, Cols int
}

// ConstantSpec is integers that the engine works out from the config. A checkpoint that has them too must agree.
type ConstantSpec struct {
	Name   string
	Values []int64
}

// ExpertSpec is the routed experts of one layer.
type ExpertSpec struct {
	Layer  int
	Module string // the checkpoint's path of the MoE block, such as "model.layers.0.mlp"
	Count  int
	Hidden int
	Width  int

	Biased bool // each of an expert's matrices has a bias
	// Interleaved is gpt-oss's fused layout: the outputs of gate and up alternate, and plain weights are [inputs, outputs].
	Interleaved bool
}
