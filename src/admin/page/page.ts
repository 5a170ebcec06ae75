import { createHash } from 'node:crypto';
import type { Answer } from '../bounded-server.ts';
import { SCRIPT } from './script.ts';
import { STYLE } from './style.ts';

function hashSource(text: string): string {
  return `'sha256-${createHash('sha256').update(text).digest('base64')}'`;
}

const POLICY = [
  "default-src 'none'",
  `script-src ${hashSource(SCRIPT)}`,
  `style-src ${hashSource(STYLE)}`,
  "connect-src 'self'",
  'img-src data:',
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  "require-trusted-types-for 'script'",
];

/** The same for every balancer. Its addresses are relative, so that it works behind a proxy's path prefix. */
export const PAGE: Answer = {
  status: 200,
  headers: { 'Content-Type': 'text/html; charset=utf-8', 'Content-Security-Policy': POLICY.join('; ') },
  body: `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>apilb</title>
<link rel="icon" href="data:,">
<style>${STYLE}</style>
</head>
<body>
<header>
  <h1>apilb</h1>
  <p id="verdict" role="status"></p>
  <nav><a href="status">status</a><a href="metrics">metrics</a></nav>
</header>
<noscript>This page needs JavaScript. The status link above has the same facts.</noscript>
<main>
  <p id="summary" class="soft"></p>
  <div id="notices"></div>
  <h2>Masters <small id="span"></small></h2>
  <div id="masters"></div>
  <h2>Recent events</h2>
  <ol id="events"></ol>
</main>
<script>${SCRIPT}</script>
</body>
</html>
`,
};
