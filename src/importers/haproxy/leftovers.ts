// Refuses or notes each directive that the translation has not used.
import type { Directive } from '../directive.ts';
import { NO_AFFINITY, OLD_WORKERS, REFUSED, RETRIES } from '../advice.ts';
import type { Translation, Severity } from '../translation.ts';
import { words } from './values.ts';
import type { Section } from './sections.ts';

const KNOWN = words(`
  acl backlog balance bind bind-process capture clitimeout contimeout srvtimeout clitcpka-cnt clitcpka-idle clitcpka-intvl compression cookie
  declare default default-server default_backend description disabled email-alert enabled error-log-format
  errorfile errorfiles errorloc errorloc302 errorloc303 external-check force-persist fullconn grace guid
  hash-balance-factor hash-type http-check http-error http-reuse http-send-name-header id ignore-persist
  load-server-state-from-file log log-format log-format-sd log-steps log-tag max-keep-alive-queue maxconn mode
  monitor-uri no option persist retries retry-on redispatch server server-state-file-name server-template srvtcpka-cnt
  srvtcpka-idle srvtcpka-intvl stats stick stick-table tcp-check tcp-request tcp-response timeout
  unique-id-format unique-id-header use_backend`);

/** Matched against a directive's first three words. */
const REFUSALS: readonly (readonly [RegExp, string])[] = [
  [/^tcp-request \S+ expect-proxy/, REFUSED.access],
  [/^tcp-request \S+ expect-/, REFUSED.netscaler],
  [/^tcp-(request|response) \S+ (reject|silent-drop|close)/, REFUSED.access],
  [
    /^http-request (deny|reject|tarpit|auth|silent-drop)|^req(i?deny|i?allow|i?tarpit)\b|^block\b/,
    REFUSED.httpAccess,
  ],
  [
    /^tcp-(request|response) (?!inspect-delay)\S+ (?!accept|capture|track-sc|set-var|set-log-level)/,
    REFUSED.routing,
  ],
  [
    /^(http-(request|response|after-response)|redirect|use-fcgi-app|(req|rsp)i?(add|del|rep))( |$)/,
    REFUSED.http,
  ],
  [/^(use-server|dispatch|transparent|option transparent)\b/, REFUSED.routing],
  [/^source\b/, REFUSED.source],
  [/^rate-limit\b/, REFUSED.limits],
  [/^(filter|option external-check)\b/, REFUSED.scripts],
  [
    /^monitor fail/,
    'it is supported beside monitor-uri, in a frontend of its own, with a condition on nbsrv(NAME)',
  ],
];

const anyOf = (text: string): string => `(${words(text).join('|')})`;

/**
 * Options that no client can notice in mode tcp: they log, tune the kernel, match apilb's behaviour or apply to HTTP.
 */
const HARMLESS_OPTIONS = anyOf(`
  accept-invalid-http-\\w+ accept-unsafe-\\S+ allbackups checkcache contstats disable-h2-upgrade dontlog-normal dontlognull
  forceclose forwarded forwardfor h1-case-adjust-\\S+ http-\\S+ http_proxy httpchk httpclose httpslog idle-close-on-response
  log-\\S+ logasap originalto prefer-last-server socket-stats splice-\\w+ ssl-hello-chk tcp-check tcp-smart-\\w+`);

/**
 * Matched against a directive's first three words; the first that fits decides. A known directive that none fits
 * is harmless: it is about logs, the process or HTTP, or does nothing without another that is listed here.
 */
const IGNORED: readonly (readonly [RegExp, Severity, why?: string])[] = [
  [/^(log|log-format|log-tag) /, 'harmless', 'apilb logs to standard output'],
  [/^option (tcp|http)log/, 'harmless', 'log.connections gives a line for each connection'],
  [
    /^(user|group|uid|gid|chroot|daemon|pidfile) /,
    'harmless',
    'apilb stays in the foreground, as the user who started it',
  ],
  [/^option (cli|srv)?tcpka/, 'harmless', 'keepalive is always on'],
  [/^monitor-uri/, 'harmless', 'it works only in a frontend of its own, in mode http'],
  [
    /^hold valid/,
    'harmless',
    'it applies only to do-resolve; "timeout resolve" sets how often names are looked up',
  ],
  [/^tcp-check/, 'harmless', 'such rules apply only with "option tcp-check"'],
  [/^(option )?redispatch/, 'harmless', RETRIES],

  [/^(retries|retry-on|no option redispatch) /, 'milder', RETRIES],
  [/^(hard-stop-after|mworker-max-reloads|close-spread-time) /, 'milder', OLD_WORKERS],
  [/^(maxconnrate|maxsessrate) /, 'milder', 'apilb accepts clients as fast as they come'],
  [/^((cli|srv)tcpka-|no option (cli|srv)?tcpka)/, 'changes', "keepalive is always on, at apilb's own pace"],
  [/^(no|default) option /, 'harmless'],
  [new RegExp(`^option ${HARMLESS_OPTIONS} `), 'harmless'],

  [
    /^stats socket/,
    'changes',
    'that socket is not opened; use --control-socket, with apilb drain and apilb status',
  ],
  [/^stats /, 'harmless', "apilb's admin port has a status page and /metrics"],
  [
    /^(stick|persist|force-persist|ignore-persist|option persist|hash-balance-factor) /,
    'changes',
    NO_AFFINITY,
  ],
  [
    /^option (smtpchk|(ldap|mysql|pgsql|redis|spop)-check)/,
    'changes',
    'apilb does not speak that protocol; if a TCP check is not enough, leave this port out with --only',
  ],
  [/^option nolinger/, 'changes', 'apilb passes a clean end on as one, and not as a reset'],
  [/^option abortonclose/, 'changes', 'a client that has finished sending is still connected to a master'],
  [
    /^option independ[ae]nt-streams/,
    'changes',
    'traffic in either direction keeps a connection from being idle',
  ],
  [/^option /, 'changes', "apilb doesn't know this option"],
  [/^grace /, 'changes', 'apilb stops listening as soon as it is told to stop'],
  [/^hold /, 'changes', 'a name that stops resolving keeps its last addresses'],
  [
    /^load-server-state-from-file (?!none)/,
    'changes',
    'saved states and weights are not read; use apilb drain',
  ],
  [
    /^http-check disable-on-404/,
    'changes',
    'a 404 makes a master unready, and its connections are then drained',
  ],
  [/^(errorfile|http-error status) 200/, 'changes', 'a monitor answers with "ok"'],
  [/^lua-load/, 'changes', 'scripts do not run'],
  [/^email-alert to/, 'changes', 'apilb sends no mail; alert on its metrics'],
  [/^default-path (?!config|current)/, 'changes', "relative paths start at the file's folder"],
  [/^(dgram-)?bind /, 'changes', 'that port is not opened'],
];

const TWO_WORDS = /^(option|no|timeout|stats|hold|monitor|(tcp|http)-(check|request|response))$/;

const startOf = ({ name, args }: Directive): string => `${[name, ...args.slice(0, 2)].join(' ')} `;

/** How a note names a directive: by its keywords alone, since its values may be passwords. */
function subjectOf({ name, args }: Directive): string {
  const count = name === 'no' || /^tcp-re/.test(name) ? 2 : TWO_WORDS.test(name) ? 1 : 0;
  return [name, ...args.slice(0, count)].join(' ');
}

/** Refuses each unused directive of a served section, unless it is known to be safe to ignore. */
export function refuseLeftovers(out: Translation, proxy: Section): void {
  for (const directive of proxy.directives.filter((each) => !proxy.isTaken(each))) {
    const start = startOf(directive);
    const why = REFUSALS.find(([pattern]) => pattern.test(start))?.[1];
    const isAccess = why === REFUSED.access || why === REFUSED.httpAccess;
    if (why !== undefined)
      out.refuse(
        directive,
        subjectOf(directive),
        isAccess && out.role === 'monitor' ? REFUSED.monitorAccess : why,
      );
    else if (directive.name.startsWith('$')) out.refuse(directive, directive.name, REFUSED.template);
    else if (!KNOWN.includes(directive.name)) out.refuseUnknown(directive, directive.name, KNOWN);
  }
}

export function noteLeftovers(out: Translation, section: Section): void {
  for (const directive of section.own.filter((each) => !section.isTaken(each))) {
    const [, severity, why] = IGNORED.find(([pattern]) => pattern.test(startOf(directive))) ?? [];
    out.ignore(directive, subjectOf(directive), section.kind === 'userlist' ? undefined : why, severity);
  }
}
