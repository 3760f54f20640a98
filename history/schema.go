package history

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"encoding/json"
	"fmt"
)

// applicationID marks a database as a history. It spells "SlcH".
const applicationID = 0x536c6348

// key numbers a conversation, a message, or a row of the search index.
//
//	| the conversation's serial number | 24 bits: 0 for the conversation itself, then 1, 2, ... for its messages |
//
// A conversation's rows are thus one range in every table, and a search learns a match's conversation without a join.
// A message's key is greater than its parent's, and the parent of a first message is the conversation.
type key int64

const keysPerConversation = 1 << 24

func (k key) conversation() key { return k &^ (keysPerConversation - 1) }
func (k key) last() key         { return k | (keysPerConversation - 1) }

// migrations[n] takes a database from version n to n+1. A released one is never edited.
var migrations = []string{`
	CREATE TABLE conversations (
		key         INTEGER PRIMARY KEY,
		id          TEXT NOT NULL UNIQUE,
		pinned      INTEGER NOT NULL,
		created     INTEGER NOT NULL,
		updated     INTEGER NOT NULL,
		deleted     INTEGER,          -- when, while that can still be undone
		title       TEXT NOT NULL,
		model       TEXT NOT NULL,
		sampling    TEXT NOT NULL,    -- JSON
		max_tokens  INTEGER NOT NULL,
		thinking    TEXT NOT NULL,
		drop_oldest INTEGER NOT NULL,
		system      TEXT NOT NULL
	) STRICT;
	CREATE INDEX listed ON conversations (pinned, updated) WHERE deleted IS NULL;
	CREATE INDEX deleted ON conversations (deleted) WHERE deleted IS NOT NULL;

	CREATE TABLE messages (
		key       INTEGER PRIMARY KEY,
		id        TEXT NOT NULL UNIQUE,
		parent    INTEGER NOT NULL,
		chosen    INTEGER NOT NULL,   -- among its siblings
		role      TEXT NOT NULL,
		status    TEXT NOT NULL,
		created   INTEGER NOT NULL,
		model     TEXT NOT NULL,
		error     TEXT NOT NULL,
		figures   TEXT NOT NULL,      -- JSON
		content   TEXT NOT NULL,
		reasoning TEXT NOT NULL
	) STRICT;
	CREATE INDEX siblings ON messages (parent, chosen);
	CREATE INDEX running ON messages (id) WHERE status = 'running';

	CREATE TABLE attachments (
		message  INTEGER NOT NULL,
		position INTEGER NOT NULL,
		name     TEXT NOT NULL,
		bytes    INTEGER NOT NULL,
		tokens   INTEGER,
		text     TEXT NOT NULL,
		PRIMARY KEY (message, position)
	) STRICT;

	-- The rowid is a key. The words are folded and divided already, so the tokenizer only splits them at spaces.
	CREATE VIRTUAL TABLE search USING fts5 (words, tokenize = 'ascii', prefix = '1 2 3', columnsize = 0);
	INSERT INTO search (search, rank) VALUES ('secure-delete', 1);
`}

// migrate brings a database to the newest version. It writes nothing to one that is newer, or is no history.
func migrate(ctx context.Context, db *sql.DB) error {
	var version, application, tables int
	err := db.QueryRowContext(ctx, `SELECT user_version, application_id, (SELECT count(*) FROM sqlite_schema)
		FROM pragma_user_version, pragma_application_id`).Scan(&version, &application, &tables)
	switch {
	case err != nil:
		return err
	case version > len(migrations):
		return fmt.Errorf("the history is of version %d, from a newer Sluice, and this one reads up to version %d: update Sluice",
			version, len(migrations))
	case version < 0, (version == 0) != (tables == 0), version > 0 && application != applicationID:
		return errDamaged
	}
	if _, err := db.ExecContext(ctx, `PRAGMA journal_mode = WAL`); err != nil || version == len(migrations) {
		return err
	}
	return transact(ctx, db, nil, func(tx *sql.Tx) error {
		for _, migration := range migrations[version:] {
			if _, err := tx.ExecContext(ctx, migration); err != nil {
				return err
			}
		}
		_, err := tx.ExecContext(ctx, fmt.Sprintf(`PRAGMA application_id = %d; PRAGMA user_version = %d`, applicationID, len(migrations)))
		return err
	})
}

// asJSON reads and writes a column that holds the JSON of what it points to.
type asJSON struct{ pointer any }

func (j asJSON) Value() (driver.Value, error) {
	encoded, err := json.Marshal(j.pointer)
	return string(encoded), err
}

func (j asJSON) Scan(stored any) error {
	text, _ := stored.(string)
	if err := json.Unmarshal([]byte(text), j.pointer); err != nil {
		return fmt.Errorf("%w: %w", errDamaged, err)
	}
	return nil
}
