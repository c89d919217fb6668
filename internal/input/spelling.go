package input

import (
	"fmt"
	"slices"
	"strings"
)

// ClosestWord returns the candidate that word most resembles, or "" if none is close. Case, hyphens and underscores do not count.
func ClosestWord(word string, candidates []string) string {
	word = fold(word)
	best, bestDistance := "", min(len(word)/4+1, 3)+1
	for _, candidate := range candidates {
		folded := fold(candidate)
		if max(len(word)-len(folded), len(folded)-len(word)) >= bestDistance {
			continue
		}
		if d := distance(word, folded); d < bestDistance && d < len(word) {
			best, bestDistance = candidate, d
		}
	}
	return best
}

var separators = strings.NewReplacer("-", "", "_", "", " ", "")

func fold(word string) string {
	return strings.ToLower(separators.Replace(word))
}

// distance counts the insertions, deletions, substitutions and swaps of neighbours that turn a into b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			switch {
			case i == 0 || j == 0:
				d[i][j] = i + j
			case a[i-1] == b[j-1]:
				d[i][j] = d[i-1][j-1]
			default:
				d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
				if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
					d[i][j] = min(d[i][j], d[i-2][j-2]+1)
				}
			}
		}
	}
	return d[len(a)][len(b)]
}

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
