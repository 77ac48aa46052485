// protocol/02-offers.md, as far as a book needs it: whether an offer's text is good, and its id.

import { isObject, isPlain, isTextUpTo } from './records.js'

/** JSON.parse keeps one of two equal keys, so it leaves fewer than the text has. */
function parse(text) {
  const written = (text.match(/"(?:[^"\\]|\\.)*"\s*:?/g) ?? []).filter((token) => token.endsWith(':')).length
  let kept = 0
  const value = JSON.parse(text, (_, each) => {
    if (isObject(each)) kept += Object.keys(each).length
    return typeof each === 'number' ? 0 : each // This peer prices nothing.
  })
  if (kept !== written) throw new SyntaxError('a key appears twice')
  return value
}

function idFromName(name) {
  const runs = name.toLowerCase().match(/[\p{L}\p{N}]+/gu)
  return [...(runs?.join('-') ?? name)].slice(0, 128).join('')
}

/** The id that the offer states or that its name gives, or null if no ask may hold this text. */
export function offerIdOf(text) {
  let offer
  try {
    offer = parse(text)
  } catch {
    return null
  }
  if (!isObject(offer) || !isPlain(offer, 16)) return null
  if (offer.id != null) return isTextUpTo(128, offer.id) ? offer.id : null
  return isTextUpTo(256, offer.name) ? idFromName(offer.name) : null
}
