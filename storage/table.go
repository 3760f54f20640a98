package storage

// TableShape returns the shape of a table, or zeros if the pack has none of that name.
func (p *Pack) TableShape(string) (rows, cols int) { return 0, 0 }

// ReadRows reads rows of a table into values, one after another, as float32.
func (p *Pack) ReadRows(name string, _ []int64, _ []float32) error { return missingTensor(name) }
