package adaptertest

import (
	"testing"
)

var cases = []struct {
	name string
	run  func(*testing.T, stack)
}{
	{"TheClientIsWrittenToAfterTheUnlockIfTheResponseFits", theClientIsWrittenToAfterTheUnlockIfTheResponseFits},
	{"ASlowUploadHoldsNoLock", aSlowUploadHoldsNoLock},
	{"OnlyABodyThatIsNeededIsLimited", onlyABodyThatIsNeededIsLimited},
	{"OverTheBudgetBuffersGiveWay", overTheBudgetBuffersGiveWay},
	{"AFlushGoesThroughWithTheLockHeld", aFlushGoesThroughWithTheLockHeld},
	{"AHijackGoesThroughWithTheLockHeld", aHijackGoesThroughWithTheLockHeld},

	{"AFormFieldIsAKey", aFormFieldIsAKey},
	{"AFormCannotOverrideAKeyFromTheQuery", aFormCannotOverrideAKeyFromTheQuery},

	{"UnlockFreesTheKeyAndLeavesTheContextAlive", unlockFreesTheKeyAndLeavesTheContextAlive},

	{"AKeyRunsOnce", aKeyRunsOnce},
	{"KeysAsClientsSendThem", keysAsClientsSendThem},
	{"OneCallerNeverGetsAnothersResponse", oneCallerNeverGetsAnothersResponse},
	{"ADuplicateOfARunningRequest", aDuplicateOfARunningRequest},
	{"WhichAnswersAreStored", whichAnswersAreStored},
	{"ABusyLockIsNeverAKeysAnswer", aBusyLockIsNeverAKeysAnswer},
	{"AfterAPanicTheOutcomeIsUnknownUnlessRerunsAreOn", afterAPanicTheOutcomeIsUnknownUnlessRerunsAreOn},
	{"AResponseThatCannotBeKeptIsRememberedAsDone", aResponseThatCannotBeKeptIsRememberedAsDone},
	{"TheHandlerRunsOnAfterItsClientHasLeft", theHandlerRunsOnAfterItsClientHasLeft},
	{"ADeadlineOrALostLockStillCancelsTheHandler", aDeadlineOrALostLockStillCancelsTheHandler},
	{"AKeyFromElsewhere", aKeyFromElsewhere},

	{"TheDefaultKeyIsTheSameEverywhere", theDefaultKeyIsTheSameEverywhere},
	{"RequestsThatNameNoResourceTakeNoLock", requestsThatNameNoResourceTakeNoLock},
	{"KeyParts", keyParts},
	{"SeveralKeysFromOneRequest", severalKeysFromOneRequest},
	{"AJSONPartLabelsTheBody", aJSONPartLabelsTheBody},

	{"WritesToOneResourceTakeTurns", writesToOneResourceTakeTurns},
	{"ContentionIsRefusedWithoutRunningTheHandler", contentionIsRefusedWithoutRunningTheHandler},
	{"ARefusalHandlerMayAnswerOrOnlyLook", aRefusalHandlerMayAnswerOrOnlyLook},
	{"MethodsAndSkip", methodsAndSkip},
	{"QueryIsARead", queryIsARead},
	{"SharedReadsRunTogetherAndApartFromWrites", sharedReadsRunTogetherAndApartFromWrites},
	{"APanicFreesTheLockAndReachesRecovery", aPanicFreesTheLockAndReachesRecovery},
	{"TheHandlerHasTheGuardsContext", theHandlerHasTheGuardsContext},
	{"AClientThatLeavesGivesUpItsPlace", aClientThatLeavesGivesUpItsPlace},
	{"AClientThatLeavesTheQueueFreesItsIdempotencyKey", aClientThatLeavesTheQueueFreesItsIdempotencyKey},
	{"AHandlerThatHasBegunWaitsOnWithoutItsClient", aHandlerThatHasBegunWaitsOnWithoutItsClient},
	{"AHandlersRefusalIsStoredUnlessNothingHappened", aHandlersRefusalIsStoredUnlessNothingHappened},
	{"AHandlersRefusalForAFullQueueFreesNoKey", aHandlersRefusalForAFullQueueFreesNoKey},
	{"AnUpgradeEndsASharedLock", anUpgradeEndsASharedLock},
	{"AMisconfigurationIsNotLoggedForEveryRequest", aMisconfigurationIsNotLoggedForEveryRequest},

	{"HopByHopHeadersAreNotReplayed", hopByHopHeadersAreNotReplayed},
	{"TrailersAreReplayed", trailersAreReplayed},
	{"AFlushedAnswerThatFitsIsReplayed", aFlushedAnswerThatFitsIsReplayed},
	{"AProxiedAnswerIsReplayed", aProxiedAnswerIsReplayed},
	{"AStreamCutShortByItsClientIsNotReplayed", aStreamCutShortByItsClientIsNotReplayed},
	{"ARedirectThatKeepsTheMethodFreesTheKey", aRedirectThatKeepsTheMethodFreesTheKey},
	{"AnAnswerThatATimeoutReplacedIsNotReplayed", anAnswerThatATimeoutReplacedIsNotReplayed},

	{"WhichRetriesAreTheSameRequest", whichRetriesAreTheSameRequest},
	{"ABodyThatEarlierMiddlewareHasRead", aBodyThatEarlierMiddlewareHasRead},

	{"AWebhookThatFailedRunsWhenItIsDeliveredAgain", aWebhookThatFailedRunsWhenItIsDeliveredAgain},
	{"AnInnerIdempotentMayFreeTheKey", anInnerIdempotentMayFreeTheKey},
	{"AFingerprintOfParts", aFingerprintOfParts},

	{"AFallbackRunsOncePerKey", aFallbackRunsOncePerKey},
	{"ANotFoundStoresNothing", aNotFoundStoresNothing},
	{"AHeldKeyKeepsAFallbackOut", aHeldKeyKeepsAFallbackOut},
}
