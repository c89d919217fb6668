package gce

import (
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/gce/migrator"
)

// Migrator implements cloud.Migrations.
func (Driver) Migrator() *cloud.Migrator { return migrator.New() }
