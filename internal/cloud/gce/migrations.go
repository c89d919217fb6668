package gce

import "github.com/kops-karpenter/kops-karpenter/internal/cloud"

// Migrator implements cloud.Migrations.
func (Driver) Migrator() *cloud.Migrator { return newMigrator() }
