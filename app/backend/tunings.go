package backend

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/google/renameio/v2"

	"sluice/app/backend/internal/tuning"
	"sluice/app/backend/internal/wire"
)

var tunedBackends = []string{"cpu", "mlx"}

// sealedTuning is a stored result. Its seal covers the result and all that it holds for, so one that is damaged and one
// that is stale both fail to match.
type sealedTuning struct {
	Seal   string          `json:"seal"`
	Result json.RawMessage `json:"result"`
}

func (b *Backend) tuningFile(pack packID, backend string) string {
	digest := sha256.Sum256([]byte(filepath.Join(pack.library, pack.name)))
	return filepath.Join(b.config.Home, "tuning", fmt.Sprintf("%x-%s.json", digest[:8], backend))
}

func (b *Backend) seal(pack packID, backend string, result []byte) (string, error) {
	build, err := b.buildKey(wire.Machine{})
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %d %d %q %#v %q %s", processorName(), runtime.NumCPU(), defaultThreads(), build, pack, backend, result))
	return fmt.Sprintf("%x", digest), err
}

func (b *Backend) storeTuning(pack packID, result *Tuning) error {
	file := b.tuningFile(pack, result.Backend)
	encoded, err := json.Marshal(result)
	sealed := sealedTuning{Result: encoded}
	if err == nil {
		sealed.Seal, err = b.seal(pack, result.Backend, encoded)
	}
	if err == nil {
		encoded, err = json.Marshal(sealed)
	}
	if err == nil {
		err = os.MkdirAll(filepath.Dir(file), 0o700)
	}
	if err == nil {
		err = renameio.WriteFile(file, encoded, 0o600)
	}
	if err != nil {
		return fmt.Errorf("the tuning was not stored (%w): make room in the data folder, and tune again", err)
	}
	b.fits.Clear()
	return nil
}

// storedTuning returns nil unless there is a whole result for this machine, build and pack.
func (b *Backend) storedTuning(pack packID, backend string) *Tuning {
	var sealed sealedTuning
	encoded, err := os.ReadFile(b.tuningFile(pack, backend))
	if err != nil || json.Unmarshal(encoded, &sealed) != nil {
		return nil
	}
	var result Tuning
	seal, err := b.seal(pack, backend, sealed.Result)
	if err != nil || seal != sealed.Seal || json.Unmarshal(sealed.Result, &result) != nil || result.Version != tuning.Version {
		return nil
	}
	return &result
}

func (b *Backend) removeTunings(pack packID) error {
	defer b.fits.Clear()
	for _, backend := range tunedBackends {
		if err := os.Remove(b.tuningFile(pack, backend)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the tuning was not forgotten (%w): check the data folder's permissions", err)
		}
	}
	return nil
}
