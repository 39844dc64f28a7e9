// What the scripts that drive Chromium share.
import assert from 'node:assert/strict';

export const viewports = { phone: { width: 375, height: 740 }, desktop: { width: 1200, height: 820 } };

// patience is for a busy machine. Nothing waits for it to pass.
export const patience = Number(process.env.BROWSER_PATIENCE_MS ?? 120_000);

// watch adds to faults whatever a page must never do. Refusals are answers that the page shows, and no faults.
export function watch(page, faults) {
  const refusal = /status of 4\d\d|ERR_CONNECTION_REFUSED/;
  page.on('pageerror', (error) => faults.push(error.message));
  page.on('console', (message) => message.type() === 'error' && !refusal.test(message.text()) && faults.push(message.text()));
  page.on('request', (request) => {
    const elsewhere = !request.isNavigationRequest() && new URL(request.url()).origin !== new URL(page.url()).origin;
    if (elsewhere) faults.push(`fetched ${request.url()}`);
  });
}

// look checks that the page fits its window. With a folder, it saves pictures there, light and dark.
export async function look(page, name, folder) {
  const { width } = page.viewportSize();
  await page.waitForFunction((expected) => innerWidth === expected, width);
  const overflow = await page.evaluate(() => [document.documentElement, ...document.querySelectorAll('dialog')]
    .some((box) => box.scrollWidth > box.clientWidth));
  assert.ok(!overflow, `${name} scrolls sideways at ${width} pixels`);
  for (const colorScheme of folder ? ['dark', 'light'] : []) {
    await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${folder}/${name}-${width}-${colorScheme}.png`, fullPage: true });
  }
}
