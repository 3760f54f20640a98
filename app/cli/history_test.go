package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"sluice/app/backend"
)

func (u user) conversations(args ...string) (listed []backend.Listed) {
	u.Helper()
	u.check(json.Unmarshal([]byte(u.succeeds("", append(append([]string{"history"}, args...), "--json")...)), &listed))
	return listed
}

// asked returns the user's messages in the newest conversation, on all of its branches.
func (u user) asked() (messages []string) {
	u.Helper()
	var export struct {
		Conversations []struct{ Messages []backend.Turn }
	}
	u.check(json.Unmarshal([]byte(u.succeeds("", "history", "export", "--format", "json", u.conversations()[0].ID)), &export))
	for _, turn := range export.Conversations[0].Messages {
		if turn.Role == "user" {
			messages = append(messages, turn.Content)
		}
	}
	return messages
}

func TestAChatIsKeptAndCanBeContinued(t *testing.T) {
	u := newUser(t)
	u.fails("leave --continue out", "run", "tiny", "--continue")
	u.results("", "A prompt alone is not kept")
	whole := u.results("One\nTwo\nThree\n/new\nOne\n", "--system", "Be brief.")
	second, third := u.results("", "Two", "--continue")[0], u.results("Three\n", "--continue")[0]
	if second.PromptTokens != whole[1].PromptTokens || !slices.Equal(third.TokenIDs, whole[2].TokenIDs) {
		t.Errorf("in pieces the turns are %+v and %+v, and in one chat %+v", second, third, whole)
	}
	if listed, asked := u.conversations(), u.asked(); len(listed) != 2 || !slices.Equal(asked, []string{"One", "Two", "Three"}) {
		t.Errorf("the history is %+v, and its newest messages %q", listed, asked)
	}
}

func TestAFullConversationGoesOnWithoutItsOldest(t *testing.T) {
	u, refused := newUser(t), strings.Repeat("7", 1500)
	u.results(refused + refused + "\n")
	u.fails("--continue --drop-oldest", "run", "tiny", "--continue", refused)
	if result := u.results("", "Hello", "--continue", "--drop-oldest")[0]; result.PromptTokens < len(refused) || result.PromptTokens > 3000 {
		t.Errorf("the prompt has %d tokens, want the refused message and not the first", result.PromptTokens)
	}
}

func TestTheHistoryCommands(t *testing.T) {
	u := newUser(t)
	u.results("Apples\nand crème brûlée\n/new\nPears\n")
	found := u.conversations("search", "BRULEE")
	if len(found) != 1 || found[0].Title != "Apples" || len(u.conversations("list", "--limit", "1")) != 1 {
		t.Fatalf("the search found %+v", found)
	}
	id := found[0].ID
	u.prints(id, "history")
	u.prints("and crème brûlée", "history", "export", id)
	u.fails("markdown", "history", "export", "--format", "pdf")

	u.succeeds("", "history", "delete", id)
	if left := u.conversations(); len(left) != 1 || left[0].Title != "Pears" {
		t.Errorf("a delete left %+v", left)
	}
	u.succeeds("", "history", "restore", id)

	exported, other := u.succeeds("", "history", "export", "--format", "json"), user{t, t.TempDir()}
	other.fails("JSON", "history", "import", u.file("Apples"))
	other.succeeds(exported, "history", "import", "-")
	other.prints("imported: 0. Already in the history: 2", "history", "import", u.file(exported))
	if got, want := other.conversations(), u.conversations(); len(want) != 2 || !slices.Equal(got, want) {
		t.Errorf("the imported history is %+v, want %+v", got, want)
	}
}
