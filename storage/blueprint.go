package storage

// Blueprint lists the weights that a model's config calls for. The engine knows the architectures and draws it up;
// import finds each weight in the checkpoint, checks its shape and ignores nothing silently.
type Blueprint struct {
	ModelType string
	Dense     []DenseSpec
	Experts   []ExpertSpec
}

// Parameters returns the number of weights.
func (b *Blueprint) Parameters() (total int64) {
	for _, spec := range b.Dense {
		total += int64(spec.Rows) * int64(spec.Cols)
	}
	for _, spec := range b.Experts {
		total += 3 * int64(spec.Count) * int64(spec.Hidden) * int64(spec.Width)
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
)

// DenseSpec is one weight that stays in memory.
type DenseSpec struct {
	Name       string // the checkpoint's tensor name, such as "model.layers.0.self_attn.q_proj.weight"
	Rows, Cols int    // Rows is 1 for a vector
	Role       Role
	Aliases    []string // other names that checkpoints give the tensor; the pack always uses Name
}

// ExpertSpec is the routed experts of one layer.
type ExpertSpec struct {
	Layer  int
	Module string // the checkpoint's path of the MoE block, such as "model.layers.0.mlp"
	Count  int
	Hidden int
	Width  int
}
