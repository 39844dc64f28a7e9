package checkout

// Limits tell buyers what to expect of a checkout, whichever protocol carries it.
var Limits = []string{
	"An order has one address and one shipping option, and is paid by card with a shared payment token.",
	"No pickup, split shipments or 3-D Secure.",
}
