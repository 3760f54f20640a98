package storage

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"sluice/storage/internal/checkpoint"
	"sluice/storage/internal/remote"
)

// FormatVersion is the version of the packs that this build writes.
const FormatVersion = 1

// Manifest is a pack's table of contents, kept in manifest.json. Every checksum is CRC-32C.
type Manifest struct {
	Version   int           `json:"version"`
	ModelType string        `json:"model_type"`
	Source    string        `json:"source"` // owner/repo, or the name of the folder that was imported
	Origin    string        `json:"origin"` // a digest of the folder's path, or of the repository and revision
	Imported  time.Time     `json:"imported"`
	Files     []File        `json:"files"`
	Dense     []DenseRecord `json:"dense"`
	Experts   []ExpertLayer `json:"experts"`
	Tables    []Table       `json:"tables,omitempty"`
}

// File is a config, tokenizer or template file, copied from the checkpoint.
type File struct {
	Name     string `json:"name"`
	Size     int64  `json:"size"`
	Checksum uint32 `json:"checksum"`
}

// DenseRecord locates one dense weight.
type DenseRecord struct {
	Name string `json:"name"`
	Matrix
	Offset   int64  `json:"offset"`
	Checksum uint32 `json:"checksum"` // of the parts in order, without padding
}

// ExpertLayer describes the file of one layer's experts, whose records are equal in size and in expert order.
type ExpertLayer struct {
	Layer int `json:"layer"`
	Expert
	Checksums []uint32 `json:"checksums"` // one an expert, of the parts in order, without padding
}

// Table describes the file of an embedding table that stays on disk, and is read by rows.
type Table struct {
	Name string `json:"name"`
	Matrix
	Scale    float32 `json:"scale,omitempty"` // multiplies every value, if it is not 0
	Checksum uint32  `json:"checksum"`        // of the whole file, in which each block has its own too
}

const (
	manifestFile = remote.ManifestFile
	denseFile    = "dense.bin"

	maxManifestBytes = 16 << 20 // a model of 100 layers with 1,000 experts each takes about 1.5 MiB
	maxExtent        = 1 << 24  // of a matrix's rows or columns
	maxTables        = 64
	maxFileBytes     = 1 << 50
	// maxExpertLayers bounds the descriptors of an open pack. macOS starts a process with room for 256, but the Go
	// runtime raises that to the system's limit of 10,240 or more.
	maxExpertLayers = 1024
)

// errNewerFormat marks a pack that is not damaged, only beyond this build.
var errNewerFormat = errors.New("a newer Sluice wrote it")

func expertFile(layer int) string { return fmt.Sprintf("experts-%03d.bin", layer) }

// weightFile is a file of records.
type weightFile struct {
	name string
	size int64
}

// weightFiles lists the dense file, then a file for each entry of Experts and of Tables.
func (m *Manifest) weightFiles() []weightFile {
	files := []weightFile{{name: denseFile}}
	for _, record := range m.Dense {
		files[0].size += RecordSize(record.PartSizes())
	}
	for _, layer := range m.Experts {
		size := int64(len(layer.Checksums)) * RecordSize(layer.PartSizes())
		files = append(files, weightFile{expertFile(layer.Layer), size})
	}
	for i := range m.Tables {
		files = append(files, weightFile{fmt.Sprintf("table-%03d.bin", i), m.Tables[i].Bytes()})
	}
	return files
}

// allFiles lists the weight files, and then the documents.
func (m *Manifest) allFiles() []weightFile { return m.withDocuments(m.weightFiles()) }

func (m *Manifest) withDocuments(files []weightFile) []weightFile {
	for _, file := range m.Files {
		files = append(files, weightFile{file.Name, file.Size})
	}
	return files
}

// bytes returns the size of all the files that the manifest lists.
func (m *Manifest) bytes() int64 {
	var total int64
	for _, file := range m.allFiles() {
		total += file.size
	}
	return total
}

// Digest identifies a pack's content, in hexadecimal: its shapes, formats and checksums, and not where it came from or when.
func (m *Manifest) Digest() string {
	digest, _ := m.identity()
	return digest
}

// identity also returns the length of what the digest covers, which is nearly all of the manifest.
func (m *Manifest) identity() (digest string, size int64) {
	content := Manifest{
		ModelType: m.ModelType, Files: m.Files, Dense: m.Dense,
		Experts: append([]ExpertLayer{}, m.Experts...), Tables: m.Tables, // null and [] are the same
	}
	encoded, _ := json.Marshal(content) // it is stored as JSON
	return fmt.Sprintf("%x", sha256.Sum256(encoded)), int64(len(encoded))
}

func parseManifest(data []byte) (*Manifest, error) {
	var m Manifest
	err := json.Unmarshal(data, &m) // fills what it can, so a later format's version is seen whatever else changed
	if m.Version > FormatVersion {
		return nil, fmt.Errorf("%w (format %d; this one reads %d)", errNewerFormat, m.Version, FormatVersion)
	}
	if err != nil {
		return nil, err
	}
	if m.Version < 1 {
		return nil, errors.New("it has no version")
	}
	if err := m.validate(); err != nil {
		return nil, err
	}
	return &m, nil
}

// validate establishes what readers rely on: known file names, sizes that cannot overflow and records that abut.
func (m *Manifest) validate() error {
	if err := m.validateFiles(); err != nil {
		return err
	}
	if err := m.validateDense(); err != nil {
		return err
	}
	return cmp.Or(m.validateExperts(), m.validateTables())
}

func (m *Manifest) validateFiles() error {
	unknown := slices.Clone(m.Files)
	for _, document := range checkpoint.Documents {
		i := slices.IndexFunc(unknown, func(file File) bool { return file.Name == document.Name })
		switch {
		case i < 0 && document.Required:
			return fmt.Errorf("%s is not listed", document.Name)
		case i < 0:
		case unknown[i].Size < 0 || unknown[i].Size > document.Limit:
			return fmt.Errorf("%s cannot have %d bytes", document.Name, unknown[i].Size)
		default:
			unknown = slices.Delete(unknown, i, i+1)
		}
	}
	if len(unknown) > 0 {
		return fmt.Errorf("the file %q does not belong in a pack, or is listed twice", unknown[0].Name)
	}
	return nil
}

func (m *Manifest) validateDense() error {
	if len(m.Dense) == 0 {
		return errors.New("there are no dense weights")
	}
	seen := map[string]bool{}
	var offset int64
	for _, record := range m.Dense {
		if err := record.validate(); err != nil {
			return fmt.Errorf("%s: %w", record.Name, err)
		}
		if seen[record.Name] {
			return fmt.Errorf("%s is listed twice", record.Name)
		}
		seen[record.Name] = true
		if record.Offset != offset || offset > maxFileBytes {
			return fmt.Errorf("%s is at byte %d, but the record before it ends at %d", record.Name, record.Offset, offset)
		}
		offset += RecordSize(record.PartSizes())
	}
	return nil
}

func (m *Manifest) validateExperts() error {
	if len(m.Experts) > maxExpertLayers {
		return fmt.Errorf("%d layers have experts, and the limit is %d", len(m.Experts), maxExpertLayers)
	}
	seen := map[int]bool{}
	for _, layer := range m.Experts {
		if layer.Layer < 0 || seen[layer.Layer] {
			return fmt.Errorf("layer %d is negative or listed twice", layer.Layer)
		}
		seen[layer.Layer] = true
		gate, up, down := layer.Gate, layer.Up, layer.Down
		for _, matrix := range layer.Matrices() {
			if err := matrix.validate(); err != nil {
				return fmt.Errorf("layer %d: %w", layer.Layer, err)
			}
		}
		if up.Rows != gate.Rows || up.Cols != gate.Cols || down.Rows != gate.Cols || down.Cols != gate.Rows {
			return fmt.Errorf("layer %d: the shapes of gate, up and down do not fit together", layer.Layer)
		}
		if count := int64(len(layer.Checksums)); count == 0 || count > maxFileBytes/RecordSize(layer.PartSizes()) {
			return fmt.Errorf("layer %d cannot have %d experts", layer.Layer, count)
		}
	}
	return nil
}

func (m *Manifest) validateTables() error {
	if len(m.Tables) > maxTables {
		return fmt.Errorf("there are %d tables, and the limit is %d", len(m.Tables), maxTables)
	}
	seen := map[string]bool{}
	for _, table := range m.Tables {
		if err := (Matrix{1, table.Cols, table.Format}).validate(); err != nil {
			return fmt.Errorf("%s: %w", table.Name, err)
		}
		if blockBytes, blockRows := table.block(); table.Rows < 1 || int64(table.Rows)/blockRows > maxFileBytes/blockBytes {
			return fmt.Errorf("%s cannot have %d rows", table.Name, table.Rows)
		}
		if seen[table.Name] {
			return fmt.Errorf("%s is listed twice", table.Name)
		}
		seen[table.Name] = true
	}
	return nil
}

func (m Matrix) validate() error {
	switch {
	case m.Rows < 1 || m.Cols < 1 || m.Rows > maxExtent || m.Cols > maxExtent:
		return fmt.Errorf("the shape [%d %d] is impossible", m.Rows, m.Cols)
	case m.DType != BF16 && m.DType != F16 && m.DType != F32:
		return fmt.Errorf("the type %q is unknown", m.DType)
	case m.Bits == 0 && m.Group == 0 && m.Mode == Affine:
		return nil
	case !checkpoint.Layout{Bits: m.Bits, Group: m.Group, Mode: string(m.Mode)}.Valid() || m.Cols%m.Group != 0:
		return fmt.Errorf("%d columns cannot be stored as %d bits in groups of %d (%s)", m.Cols, m.Bits, m.Group, cmp.Or(m.Mode, "affine"))
	}
	return nil
}
