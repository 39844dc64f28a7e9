package journal

// Sender names who made the proof: its payer, together with its Signer if it has one. Requests are
// matched with earlier purchases by this name, so a key that only claims an account finds nothing of it.
func (p *Payment) Sender() string {
	if p.Signer == "" {
		return p.Payer
	}
	return p.Payer + "/" + p.Signer
}
