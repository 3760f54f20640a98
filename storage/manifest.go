package storage

import "time"

// FormatVersion is the version of the packs that this build writes.
const FormatVersion = 1

// Manifest is a pack's table of contents, kept in manifest.json. Every checksum is CRC-32C.
type Manifest struct {
	Version   int           `json:"version"`
	ModelType string        `json:"model_type"`
	Source    string        `json:"source"` // owner/repo, or the name of the folder that was imported
	Imported  time.Time     `json:"imported"`
	Files     []File        `json:"files"`
	Dense     []DenseRecord `json:"dense"`
	Experts   []ExpertLayer `json:"experts"`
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
