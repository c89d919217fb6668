package cli

import (
	"encoding/csv"
	"strings"
)

// assignments is the value of --set: a list that is split at commas and, unlike pflag's, may have quotes inside an item.
type assignments []string

func (l *assignments) Set(value string) error {
	if value == "" {
		return nil
	}
	// A CSV reader would drop all lines but the first, and YAML for an annotation often has several.
	if strings.Contains(strings.TrimSpace(value), "\n") && !strings.HasPrefix(value, `"`) {
		*l = append(*l, value)
		return nil
	}
	reader := csv.NewReader(strings.NewReader(value))
	reader.LazyQuotes = true
	items, err := reader.Read()
	*l = append(*l, items...)
	return err
}

func (l *assignments) String() string { return strings.Join(*l, ",") }

func (*assignments) Type() string { return "strings" }
