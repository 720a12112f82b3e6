// The families of built-in ops. Each is defined in the file of its name.
#pragma once

#include "lower/registry.h"

namespace frit {

void registerArithmetic(Registrar& ops);
void registerRounding(Registrar& ops);
void registerTranscendental(Registrar& ops);
void registerActivations(Registrar& ops);
void registerLogic(Registrar& ops);
void registerQuantized(Registrar& ops);
void registerReductions(Registrar& ops);
void registerNormalising(Registrar& ops);
void registerLosses(Registrar& ops);
void registerIndexing(Registrar& ops);
void registerContractions(Registrar& ops);
void registerAttention(Registrar& ops);
void registerEinsum(Registrar& ops);
void registerConvolutions(Registrar& ops);
void registerWindows(Registrar& ops);
void registerPooling(Registrar& ops);
void registerUpsampling(Registrar& ops);
void registerGrids(Registrar& ops);
void registerRegions(Registrar& ops);
void registerBags(Registrar& ops);
void registerConvolutionGradients(Registrar& ops);

void registerCasts(Registrar& registrar);
void registerCreation(Registrar& registrar);
void registerFolded(Registrar& registrar);
void registerNumbers(Registrar& registrar);
void registerPadding(Registrar& registrar);
void registerRearranging(Registrar& registrar);
void registerSlices(Registrar& registrar);
void registerViews(Registrar& registrar);

void registerSorting(Registrar& ops);
void registerBinning(Registrar& ops);
void registerSelecting(Registrar& ops);
void registerFourier(Registrar& ops);
void registerRandom(Registrar& ops);
void registerRecurrent(Registrar& ops);
void registerGrouped(Registrar& ops);

void registerOnnxNodes(Registrar& registrar);

}  // namespace frit
