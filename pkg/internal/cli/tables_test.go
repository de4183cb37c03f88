package cli

import (
	"context"
	"encoding/json"
	"os"
	"strings"

	"github.com/samber/lo"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/jsonpath"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/karpenter-repair/karpenter-repair/pkg/apis/v1alpha1"
)

// tables serves the columns of the generated CRDs, so that a command which reads one that is not there fails its tests.
type tables struct {
	client.Client
	scene *scene
}

func (t tables) Table(ctx context.Context, resource string, selector labels.Set) ([]byte, error) {
	var crd apiextensionsv1.CustomResourceDefinition
	lo.Must0(yaml.Unmarshal(lo.Must(os.ReadFile("../../../config/crd/"+v1alpha1.Group+"_"+resource+".yaml")), &crd))
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(crd.Spec.Names.ListKind))
	if err := t.List(ctx, &list, client.MatchingLabels(selector)); err != nil {
		return nil, err
	}
	columns := append([]apiextensionsv1.CustomResourceColumnDefinition{{Name: "Name", Type: "string", JSONPath: ".metadata.name"}}, crd.Spec.Versions[0].AdditionalPrinterColumns...)
	table := metav1.Table{Rows: make([]metav1.TableRow, len(list.Items))}
	for _, column := range lo.Ternary(t.scene.oldColumns, columns[:7], columns) {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: column.Name})
		path := jsonpath.New("").AllowMissingKeys(true)
		lo.Must0(path.Parse("{" + column.JSONPath + "}"))
		for i, item := range list.Items {
			var printed strings.Builder
			lo.Must0(path.Execute(&printed, item.Object))
			cell := lo.Ternary[any](column.Type == "integer", json.Number(printed.String()), printed.String())
			table.Rows[i].Cells = append(table.Rows[i].Cells, lo.Ternary(printed.Len() == 0, nil, cell))
		}
	}
	return json.Marshal(table)
}
