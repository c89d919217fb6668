// Command chart turns the Helm chart of a Karpenter provider into a manifest for the Cluster setting controller.manifest.
// It is a module of its own, to keep Helm out of kops-karpenter.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
)

// options are the command's flags.
type options struct {
	cloud, chart, image, kubernetesVersion string
	values, patches                        []string
}

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "Error:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, stdout io.Writer) error {
	var o options
	flags := flag.NewFlagSet("chart", flag.ContinueOnError)
	flags.StringVar(&o.cloud, "cloud", "", "aws or gce (required)")
	flags.StringVar(&o.chart, "chart", "", "the chart's folder or archive (required)")
	flags.StringVar(&o.image, "image", "", "the controller's image (default: the chart's)")
	flags.StringVar(&o.kubernetesVersion, "kubernetes-version", "1.34.0", "the version that the chart's templates see")
	flags.Func("values", "a file of Helm values, laid over those for kOps (repeatable)", appendTo(&o.values))
	flags.Func("patch", "a file of strategic merge patches, applied last (repeatable)", appendTo(&o.patches))
	out := flags.String("out", "", "the file to write (default: standard output)")
	if err := flags.Parse(args); err != nil {
		return err
	}
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	case o.cloud != "aws" && o.cloud != "gce":
		return fmt.Errorf("-cloud must be aws or gce, not %q", o.cloud)
	case o.chart == "":
		return errors.New("-chart is required")
	}

	objects, err := renderChart(ctx, o)
	if err != nil {
		return err
	}
	manifest, err := adapt(objects, o)
	if err != nil {
		return err
	}
	if *out != "" {
		return os.WriteFile(*out, manifest, 0o644)
	}
	_, err = stdout.Write(manifest)
	return err
}

func appendTo(list *[]string) func(string) error {
	return func(value string) error {
		*list = append(*list, value)
		return nil
	}
}
