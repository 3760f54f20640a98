package wire

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/gofrs/flock"
)

// lockPatience covers a worker whose parent has just ended, and a look at the lock by Holder.
const lockPatience = time.Second

// TakeLock makes this process the one that has a model in memory, for as long as the lock is referenced and the
// process lives. If another is, the error says which.
func TakeLock(ctx context.Context, file, holder string) (*flock.Flock, error) {
	ctx, cancel := context.WithTimeout(ctx, lockPatience)
	defer cancel()
	lock := flock.New(file)
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); ctx.Err() != nil && !lock.Locked() {
		return nil, Held(describeHolder(file))
	} else if err != nil {
		return nil, fmt.Errorf("locking the data folder (%w): set SLUICE_HOME to a folder that you can write to", err)
	}
	_ = os.WriteFile(file, []byte(holder), 0o600) // only a courtesy, which a full disk may refuse
	return lock, nil
}

// Held refuses a load, since another process is the lock's holder.
func Held(holder string) error {
	return fmt.Errorf("%s, and two models would not keep to one budget: use that one, or quit it", holder)
}

// Holder describes the process that has a model in memory, or returns "" if none has.
func Holder(file string) string {
	lock := flock.New(file)
	defer lock.Close()
	if free, err := lock.TryRLock(); free || err != nil {
		return ""
	}
	return describeHolder(file)
}

func describeHolder(file string) string {
	if holder, _ := os.ReadFile(file); len(holder) > 0 {
		return string(holder)
	}
	return "another Sluice process has a model loaded"
}
