package cli

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// previewWords ends a preview. The first line is kOps's, since scripts look for it.
func previewWords(cmd *cobra.Command, args []string, changed bool) []string {
	if !changed {
		return []string{"No changes need to be applied"}
	}
	return []string{"Must specify --yes to apply changes", "Next: " + withYes(cmd, args)}
}

// withYes returns the command line that applies what this one previews.
func withYes(cmd *cobra.Command, args []string) string {
	words := slices.Concat(strings.Fields(cmd.CommandPath()), args)
	cmd.Flags().Visit(func(f *pflag.Flag) {
		values := []string{f.Value.String()}
		if list, ok := f.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		if f.Value.String() == f.DefValue || slices.Contains([]string{"output", "detailed-exitcode", "details", "show-secrets", "target", "v"}, f.Name) {
			return
		}
		for _, value := range values {
			switch {
			case value == f.NoOptDefVal:
				words = append(words, "--"+f.Name)
			case f.NoOptDefVal != "":
				words = append(words, "--"+f.Name+"="+value)
			case f.Shorthand != "":
				words = append(words, "-"+f.Shorthand, value)
			default:
				words = append(words, "--"+f.Name, value)
			}
		}
	})
	for i, word := range words {
		if word = fieldpath.WithoutLogins(word); !plainWord.MatchString(word) {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		words[i] = word
	}
	return strings.Join(words, " ") + " --yes"
}

var plainWord = regexp.MustCompile(`^[\w./:=@,+-]+$`)
