package money

import "strings"

// Either spells prices of which a buyer pays one: "0.08 USDC or 0.50 USD".
func Either(prices []Price) string {
	texts := make([]string, len(prices))
	for i, price := range prices {
		texts[i] = price.String()
	}
	return strings.Join(texts, " or ")
}
