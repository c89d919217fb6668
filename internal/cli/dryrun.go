package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/kopscodecs"
)

// dryRunFlags make a "create" command print its objects in place of storing them.
type dryRunFlags struct {
	enabled bool
	format  string
}

func (d *dryRunFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&d.enabled, "dry-run", false, "print the objects and store nothing; needs --output")
	cmd.Flags().StringVarP(&d.format, "output", "o", "", "the format of --dry-run: yaml or json")
	completeFlag(cmd, "output", oneOf("yaml", "json"))
}

func (d *dryRunFlags) check() error {
	if d.enabled && d.format != "yaml" && d.format != "json" {
		return errors.New("--dry-run needs --output yaml or --output json")
	}
	return nil
}

// print writes the objects byte for byte as kOps does, which in JSON is with commas between them and no brackets.
func (d *dryRunFlags) print(out io.Writer, objects ...runtime.Object) error {
	encode, separator := kopscodecs.ToVersionedYaml, "\n---\n\n"
	if d.format == "json" {
		encode, separator = kopscodecs.ToVersionedJSON, ","
	}
	documents := make([][]byte, len(objects))
	for i, object := range objects {
		var err error
		if documents[i], err = encode(object); err != nil {
			return fmt.Errorf("encoding %T: %w", object, err)
		}
	}
	_, err := out.Write(bytes.Join(documents, []byte(separator)))
	return err
}
