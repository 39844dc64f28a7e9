// Package testbed runs tests through real Caddy, in a sandbox world of their own.
//
//	func TestMain(m *testing.M) { testbed.Main(m) }
//
//	func TestLostAnswerChargesOnce(t *testing.T) {
//		t.Parallel()
//		bed := testbed.New(t)
//		bed.Start(testbed.Shop(`
//			{$RAIL_X402}
//			capability company.verify {
//				route POST /v1/companies/verify
//				price 0.08 USDC
//			}`))
//		call := bed.Post("/v1/companies/verify", `{"company_id":"acme"}`)
//		bed.Expect(bed.Buy(call, bed.Wallet.X402), 200, "")
//
//		bed.Facilitator.Settle.Once(fault.WorkThen(fault.Drop))
//		proof := bed.Prove(call, bed.Wallet.X402)
//		bed.Expect(bed.Send(call.With(proof)), 503, "payment_unknown")
//
//		bed.Kill()
//		bed.Restart()
//		bed.Eventually("redelivery", func() bool { return bed.Send(call.With(proof)).Status == 200 })
//		bed.ExpectTotals(2, 2) // backend runs, payments
//	}
//
// Caddy is the test binary, run again. A Caddyfile finds the test's world in
// environment variables:
//
//	{$SITE}         http://127.0.0.1:port, which is bed.URL
//	{$SITE2}        another, bed.URL2
//	{$BACKEND}      host:port of bed.Backend
//	{$MERCHANT}     the address of bed.Merchant
//	{$FACILITATOR}  {$RPC}  {$STRIPE_API}  {$STRIPE_PROFILE}  {env.STRIPE_SECRET_KEY}
//	{$JOURNAL}      a path for the SQLite journal, bed.Journal
//	{$DIR}          bed.Dir, which is also Caddy's working directory
//	{$X402_KEYS}    the lines network, pay_to, facilitator, rpc and rpc_rate
//	{$RAIL_X402}    a whole x402 rail with those lines
//	{$RAIL_STRIPE}  a whole stripe rail
//	{$TEMPO}        a network block for the mpp rail, with {$TEMPO_RPC}
//
// The line "journal sqlite {$JOURNAL}" becomes a PostgreSQL journal in tests
// named TestPostgres…, and in all when AGENT_COMMERCE_JOURNAL=postgres is set.
//
// Methods that fail the test must be called on its goroutine. On others, use
// buyer.Request's own Send and Buy, or Begin or SendAll.
package testbed
