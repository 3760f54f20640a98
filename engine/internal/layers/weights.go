// Package layers has the parts that architectures are put together from.
//
// Building a layer only declares its weights, by the checkpoint's names and shapes. The same declarations then give
// import its blueprint, the budget its arithmetic and the loader its list, so the three cannot disagree. A layer can
// run once the [Weights] that it was declared in are loaded.
package layers

import (
	"fmt"

	"sluice/engine/tensor"
	"sluice/storage"
)

// Weight is a declared vector, or matrices that take the same input.
type Weight struct {
	specs  declaration
	loaded tensor.Weight // specs, until it is loaded
}

// declaration stands in for a weight that is not loaded, so that a layer can be measured.
type declaration []storage.DenseSpec

func (declaration) Free() {}

// orNil lets an optional weight be passed on.
func (w *Weight) orNil() tensor.Weight {
	if w == nil {
		return nil
	}
	return w.loaded
}

// Weights are loaded and freed together.
type Weights struct {
	declared []*Weight
	tables   []*table
}

// Module declares weights under one prefix of the checkpoint's names.
type Module struct {
	weights    *Weights
	states     *[]stateSpec // of the block, if it is in one
	path       string
	matrixRole storage.Role
	gainRole   storage.Role
}

// Module returns the module of that path, such as "model", or the root for "".
func (w *Weights) Module(path string) Module {
	return Module{weights: w, path: path, matrixRole: storage.RoleProjection, gainRole: storage.RoleVector}
}

// Child returns a module inside this one.
func (m Module) Child(name string) Module {
	m.path = m.name(name)
	return m
}

// Exact returns the module with matrices that import does not quantize.
func (m Module) Exact() Module {
	m.matrixRole = storage.RoleRouter
	return m
}

// OffsetGains returns the module with norms whose gains the vendor stores less 1.
func (m Module) OffsetGains() Module {
	m.gainRole = storage.RoleOffsetGain
	return m
}

func (m Module) name(relative string) string {
	if m.path == "" {
		return relative
	}
	return m.path + "." + relative
}

func (m Module) declare(specs ...storage.DenseSpec) *Weight {
	w := &Weight{specs: specs, loaded: declaration(specs)}
	m.weights.declared = append(m.weights.declared, w)
	return w
}

// Vector declares the tensor of that name, of shape [size].
func (m Module) Vector(name string, size int) *Weight {
	return m.declare(storage.DenseSpec{Name: m.name(name), Rows: 1, Cols: size, Role: storage.RoleVector})
}

func (m Module) gain(child string, size int) *Weight {
	return m.declare(storage.DenseSpec{Name: m.name(child + ".weight"), Rows: 1, Cols: size, Role: m.gainRole})
}

func (m Module) matrix(child string, rows, cols int) storage.DenseSpec {
	return storage.DenseSpec{Name: m.name(child + ".weight"), Rows: rows, Cols: cols, Role: m.matrixRole}
}

// Matrix declares the weight of one child module, of shape [rows, cols].
// Some checkpoints may know the child by one of the aliases.
func (m Module) Matrix(child string, rows, cols int, aliases ...string) *Weight {
	spec := m.matrix(child, rows, cols)
	for _, alias := range aliases {
		spec.Aliases = append(spec.Aliases, m.name(alias+".weight"))
	}
	return m.declare(spec)
}

// Specs lists everything that was declared.
func (w *Weights) Specs() []storage.DenseSpec {
	var specs []storage.DenseSpec
	for _, weight := range w.declared {
		specs = append(specs, weight.specs...)
	}
	return specs
}

// Load reads the weights from a pack, whose matrices are given by name. After an error, Free releases what was loaded.
func (w *Weights) Load(backend tensor.Backend, pack *storage.Pack, stored map[string]tensor.Matrix) error {
	for _, weight := range w.declared {
		matrices := make([]tensor.Matrix, len(weight.specs))
		for i, spec := range weight.specs {
			matrices[i] = stored[spec.Name]
		}
		loaded, err := backend.Load(matrices, func(index int, parts [][]byte) error {
			return pack.ReadDense(weight.specs[index].Name, parts)
		})
		if err != nil {
			return fmt.Errorf("loading %s: %w", weight.specs[0].Name, err)
		}
		weight.loaded = loaded
	}
	for _, table := range w.tables {
		table.pack = pack
	}
	return nil
}

// Free releases whatever is loaded.
func (w *Weights) Free() {
	for _, weight := range w.declared {
		weight.loaded.Free()
		weight.loaded = weight.specs
	}
}
