package facilitator

// The official TypeScript facilitator and the Go one give the same reasons for a
// payment on Solana, after different prefixes. Coinbase's are like TypeScript's.
var solanaPrefixes = []string{"invalid_exact_svm_", "invalid_exact_solana_"}

var noTokenAccount = merchantFault{
	remedy: "pay_to cannot receive this token; send that wallet some once, which opens its token account",
}

var solanaMerchantFaults = map[string]merchantFault{
	"unsupported_scheme":                unsupported,
	"network_mismatch":                  unsupported,
	"recipient_ata_missing":             noTokenAccount,
	"recipient_ata_wrong_program_owner": noTokenAccount,
}

// solanaRefusals come from reading the transaction, before it is signed. A failed simulation,
// a duplicate and a failed transaction are absent on purpose: each may mean "already paid".
var solanaRefusals = []string{
	"fee_payer_mismatch",
	"fee_payer_not_managed_by_facilitator",
	"payload_amount_mismatch",
	"payload_excessive_signers",
	"payload_mint_mismatch",
	"payload_no_transfer_instruction",
	"payload_recipient_mismatch",
	"payload_signature_invalid",
	"payload_transaction_could_not_be_decoded",
	"payload_transaction_fee_payer_transferring_funds",
	"payload_transaction_instructions_compute_limit_instruction",
	"payload_transaction_instructions_compute_limit_instruction_too_high",
	"payload_transaction_instructions_compute_price_instruction",
	"payload_transaction_instructions_compute_price_instruction_too_high",
	"payload_transaction_instructions_length",
	"payload_transaction_instructions_order",
	"payload_unknown_instruction",
	"payload_unknown_optional_instruction",
}

func init() {
	for _, prefix := range solanaPrefixes {
		for reason, fault := range solanaMerchantFaults {
			merchantFaults[prefix+reason] = fault
		}
		for _, reason := range solanaRefusals {
			refusals[prefix+reason] = true
		}
	}
}
