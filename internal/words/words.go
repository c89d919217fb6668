// Package words puts counts, lists and tables into text for people.
package words

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/samber/lo"
	"unicode"
)

// Count returns a number with its noun, as in "1 node" or "2 nodes".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// maxListed keeps a message about thousands of nodes readable.
const maxListed = 5

// Brief joins the first few items, and counts the rest.
func Brief[T any](items []T, separator string) string {
	text := strings.Join(lo.Map(items[:min(len(items), maxListed)], func(item T, _ int) string { return fmt.Sprint(item) }), separator)
	if len(items) > maxListed {
		text += fmt.Sprintf(" and %d more", len(items)-maxListed)
	}
	return text
}

// Because returns a goal with what stands in its way, or nothing if nothing does.
func Because[T any](goal string, causes []T) string {
	if len(causes) == 0 {
		return ""
	}
	return goal + ": " + Brief(causes, "; ")
}

// Table aligns rows with spaces.
func Table(rows [][]string) string { return align(rows, 2, ' ', "") }

// KopsTable aligns rows with tabs, as kOps does. An empty cell is a dash, so that every row has as many fields.
func KopsTable(rows [][]string) string { return align(rows, 1, '\t', "-") }

func align(rows [][]string, padding int, filler byte, empty string) string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 8, padding, filler, 0)
	for _, row := range rows {
		fmt.Fprintln(table, strings.Join(lo.Map(row, func(cell string, _ int) string { return cmp.Or(cell, empty) }), "\t"))
	}
	table.Flush()
	return text.String()
}

// JSON returns a value that came from YAML as one line of JSON.
func JSON(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value)
	return strings.TrimSuffix(text.String(), "\n")
}

// Number is for lo.Map. It returns a number for a table, or nothing if that is nil.
func Number[N int | int32](n *N, _ int) string {
	if n == nil {
		return ""
	}
	return fmt.Sprint(*n)
}

// Printable escapes what a terminal would act on, for text that someone else has written.
func Printable(text string) string {
	if !strings.ContainsFunc(text, unicode.IsControl) {
		return text
	}
	return strconv.Quote(text)
}

var plainWord = regexp.MustCompile(`^[\w./:=@,+-]+$`)

// Shell quotes a word for a command that a user may paste.
func Shell(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
