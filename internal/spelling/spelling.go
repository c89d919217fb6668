// Package spelling finds the word that a mistyped one was meant to be.
package spelling

import (
	"fmt"
	"slices"
	"strings"
)

// maxListed is the most words that a remedy lists.
const maxListed = 12

// Closest returns the known word that is nearest to word, if one is near enough to be a slip.
func Closest(word string, known []string) (string, bool) {
	word = strings.ToLower(word)
	best, least := "", min(1+len(word)/4, 4)+1
	for _, candidate := range slices.Sorted(slices.Values(known)) {
		if len(word)-len(candidate) >= least {
			continue
		}
		if d := distance(word, strings.ToLower(candidate)); d < least && d < len(candidate) {
			best, least = candidate, d
		}
	}
	return best, best != ""
}

// Remedy is a finding's remedy for a word that is not known: the likely spelling, or else the choices.
func Remedy(word string, known []string) string {
	if closest, ok := Closest(word, known); ok {
		return fmt.Sprintf("Write %q, if that is what you meant", closest)
	}
	if len(known) == 0 || len(known) > maxListed {
		return "Remove it, or check its spelling and indentation"
	}
	return "Use one of " + strings.Join(slices.Sorted(slices.Values(known)), ", ")
}

// distance counts the insertions, deletions, replacements and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	older, previous, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, previous, row = previous, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			replace := previous[j-1]
			if a[i-1] != b[j-1] {
				replace++
			}
			row[j] = min(replace, previous[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
