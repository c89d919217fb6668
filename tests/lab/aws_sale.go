package lab

import "fmt"

// SellOnly narrows the region to some instance types. Karpenter's work grows with their number, times that of its pools.
func (a *AWS) SellOnly(instanceTypes ...string) {
	a.turn.Lock()
	defer a.turn.Unlock()
	a.onSale = instanceTypes
}

// narrowToSale makes a call that lists every instance type ask for those on sale.
func (a *AWS) narrowToSale(c *call) {
	if a.onSale == nil || c.Params.Has("InstanceType.1") || filterValue(c.Params, "instance-type") != "" {
		return
	}
	key := "InstanceType."
	if c.Action == "DescribeInstanceTypeOfferings" {
		n := 1
		for c.Params.Has(fmt.Sprintf("Filter.%d.Name", n)) {
			n++
		}
		c.Params.Set(fmt.Sprintf("Filter.%d.Name", n), "instance-type")
		key = fmt.Sprintf("Filter.%d.Value.", n)
	}
	for i, name := range a.onSale {
		c.Params.Set(fmt.Sprint(key, i+1), name)
	}
	c.body = []byte(c.Params.Encode())
}
