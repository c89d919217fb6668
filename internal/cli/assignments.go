package cli

import (
	"encoding/csv"
	"regexp"
	"slices"
	"strings"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
)

// assignments is the value of --set: a list that is split at commas and, unlike pflag's, may have quotes inside an item.
type assignments []string

func (l *assignments) Set(value string) error {
	if value == "" {
		return nil
	}
	// YAML for an annotation has commas and quotes of its own, so it runs up to the next field.
	if items := splitAtFields(value); !strings.Contains(value, "\n") && slices.ContainsFunc(items, input.IsAnnotationEdit) {
		*l = append(*l, items...)
		return nil
	}
	// A CSV reader would drop all lines but the first.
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

var nextField = regexp.MustCompile(`,(cluster\.|instancegroup\.)?(spec|metadata)\.[^\s,=]+=`)

func splitAtFields(value string) (items []string) {
	start := 0
	for _, found := range nextField.FindAllStringIndex(value, -1) {
		items, start = append(items, value[start:found[0]]), found[0]+1
	}
	return append(items, value[start:])
}

func (l *assignments) String() string { return strings.Join(*l, ",") }

func (*assignments) Type() string { return "strings" }
