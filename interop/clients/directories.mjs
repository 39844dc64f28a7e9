// Audits a site as directories do, with the checks of `mppx validate` and of @agentcash/discovery.
import { checkEndpointSchema, getWarningsForL3 } from '@agentcash/discovery';
import { execFile } from 'node:child_process';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { validate } from 'mppx/validation';
import { answer, order } from './order.mjs';

// The payment step has a test of its own.
const mppx = await validate({ url: order.url, skipPayment: true });
const checks = [...mppx.discovery.checks, ...mppx.endpoints.flatMap((e) => [...e.challenge, ...e.errorHandling])];

const program = fileURLToPath(new URL('../node_modules/@agentcash/discovery/bin/discovery.js', import.meta.url));
const { stdout } = await promisify(execFile)(process.execPath, [program, order.url, '--json']);
const discovery = JSON.parse(stdout);

// A directory that is given one URL probes it with no input.
const probed = await checkEndpointSchema({ url: order.url + order.probe, probe: true });
const paid = (probed.advisories ?? []).filter((advisory) => advisory.authMode === 'paid');
const warnings = [...discovery.warnings, ...paid.flatMap(getWarningsForL3)];

answer({
  errors: [
    ...checks.filter((check) => check.severity === 'fail').map((check) => `mppx: ${check.label}: ${check.detail}`),
    ...warnings.filter((warning) => warning.severity === 'error').map((warning) => `agentcash: ${warning.message}`),
  ],
  challenged: checks.filter((check) => check.label === 'Challenge parseable').length,
  listed: discovery.resources.length,
  probed: paid.map((advisory) => advisory.method),
});
