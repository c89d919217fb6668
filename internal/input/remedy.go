package input

import (
	"fmt"
	"slices"
	"strings"
)

// maxListed is the most words that a remedy lists.
const maxListed = 12

// SpellingRemedy is a finding's remedy for a word that is not known: the likely spelling, or else the choices.
func SpellingRemedy(word string, known []string) string {
	known = slices.Sorted(slices.Values(known))
	if closest := ClosestWord(word, known); closest != "" {
		return fmt.Sprintf("Write %q, if that is what you meant", closest)
	}
	if len(known) == 0 || len(known) > maxListed {
		return "Remove it, or check its spelling and indentation"
	}
	return "Use one of " + strings.Join(known, ", ")
}

// Shorten cuts a message that quotes a long value or lists every choice.
func Shorten(message string) string {
	const limit = 300
	message = strings.TrimSuffix(message, ".")
	if runes := []rune(message); len(runes) > limit {
		return string(runes[:limit]) + "…"
	}
	return message
}
